"""The container dies, or the server does."""

import os
import re
from pathlib import Path

from playwright.sync_api import expect
from sandboxes import kill
from support import (
    CONSOLE,
    button,
    entries,
    gate,
    open_tab,
    send,
    terminal_screen,
    watch,
)

SWITCH = Path(os.environ["LIFEBOAT_TEST_SWITCH"])
# What Chromium says of requests and sockets that a dead or starting server fails.
CUT_OFF = ["net::ERR_", "WebSocket connection to", "status of 503"]


def open_terminal(page):
    open_tab(page, "Terminal")
    expect(page.locator(".terminal [role=status]")).to_have_text("Connected")


def has_a_new_shell(page):
    open_tab(page, "Terminal")
    expect(terminal_screen(page)).to_contain_text(re.compile(r"A new one is starting\..*#"))
    expect(page.frame_locator("iframe").locator("textarea")).to_be_focused()
    page.keyboard.type("echo $((6 * 7))nd\n")
    expect(terminal_screen(page)).to_contain_text("42nd")


def test_a_killed_container_is_seen_to_recover(page, converse):
    conversation = converse(runtime={"labels": {"fate": "killed"}})
    watch(page, conversation)
    open_terminal(page)
    open_tab(page, "Timeline")
    send(page, "echo kept > note; echo working; sleep 1000")
    card = entries(page, "action").first
    expect(card.locator(".output")).to_have_text("working")
    kill(conversation.runtime_id)

    recovery = entries(page, "recovery")
    expect(recovery).to_contain_text(re.compile("The container was killed.*Restart.*Recovered.*All files are kept"))
    expect(card.locator(".badge")).to_have_text("Interrupted")
    button(card, "Details").click()
    expect(card.locator(".problem-details")).to_be_visible()
    send(page, "cat note")
    expect(entries(page, "action").last.locator(".output")).to_have_text("kept")
    has_a_new_shell(page)

    page.goto(f"{CONSOLE}#/?label=fate%3Dkilled")
    expect(page.locator(".runtime-card").first).to_contain_text(re.compile("1 recovery.*The container was killed"))


def test_the_page_reconnects_after_the_server_restarts(page, converse, tolerated):
    tolerated += CUT_OFF
    conversation = converse()
    watch(page, conversation)
    open_terminal(page)
    open_tab(page, "Timeline")
    send(page, f"echo before; {gate('open')}; echo after")
    actions, box, reach = entries(page, "action"), page.locator("textarea"), page.locator(".reach")
    expect(actions.locator(".output")).to_have_text("before")

    SWITCH.touch()
    try:
        expect(reach).to_have_text("Reconnecting…")
        expect(page.get_by_text("The live feed is reconnecting…")).to_be_visible()
        box.fill("a draft")
    finally:
        SWITCH.unlink()
    expect(page.locator("[role=log]:not([aria-busy])")).to_be_visible()
    expect(reach).to_be_empty()
    conversation.sh("touch open")
    expect(actions.locator(".badge")).to_have_text(["exit 0", "exit 0"])
    expect(actions.locator(".output")).to_have_text("before after")
    expect(box).to_have_value("a draft")
    has_a_new_shell(page)


def test_a_page_whose_loading_was_cut_off_loads_again(page, tolerated):
    tolerated += CUT_OFF
    page.route("**/lib/dom.js", lambda route: route.abort(), times=1)
    page.goto(CONSOLE, wait_until="commit")
    expect(page.locator("h1")).to_have_text("Overview")
