"""Commands, and what an agent's work looks like."""

import base64
import re

from model import call, say
from playwright.sync_api import expect
from support import PIXEL, button, entries, gate, send, watch


def test_a_command_streams_also_to_a_reader_who_comes_late(page, converse):
    conversation = converse()
    watch(page, conversation)
    send(page, f"echo first; {gate('one')}; echo second; {gate('two')}; seq 100; (exit 3)")
    card = entries(page, "action").first
    expect(card.locator(".output")).to_have_text("first")
    expect(card.locator(".badge")).to_have_text("Running")

    page.reload()
    conversation.sh("touch one")
    expect(card.locator(".output")).to_have_text("first second")
    conversation.sh("touch two")
    expect(card.locator(".badge")).to_have_text("exit 3")
    expect(card.locator(".output")).to_have_text(re.compile(r"^89\n.*100$", re.DOTALL))
    button(card, "Show all 102 lines").click()
    expect(card.locator(".output")).to_contain_text("first second 1 2")


def test_a_prompt_is_answered_and_a_command_is_stopped(page, converse):
    watch(page, converse())
    send(page, "read -p 'Name? ' name; echo \"Hello, $name\"")
    page.get_by_label("Type a line into it").fill("Ada")
    page.keyboard.press("Enter")
    last = entries(page, "action").last
    expect(last.locator(".output")).to_contain_text("Hello, Ada")
    expect(page.get_by_label("Type a line into it")).to_have_count(0)

    send(page, "echo begun; sleep 1000")
    expect(last.locator(".output")).to_have_text("begun")
    button(last, "Stop").click()
    expect(last.locator(".badge")).to_have_text("Interrupted")


def test_an_agents_images_plan_diff_and_answer(page, converse, model):
    conversation = converse(agent=model.agent())
    path = conversation.sh("echo old > note; realpath note").strip()
    watch(page, conversation)
    model.play(
        call("task_tracker", command="plan", task_list=[{"title": "Edit the note", "status": "in_progress"}]),
        call("file_editor", command="str_replace", path=path, old_str="old", new_str="new"),
        call("finish", message="I changed `note`."),
    )
    conversation.tell([{"type": "image", "image_urls": [f"data:image/png;base64,{base64.b64encode(PIXEL).decode()}"]}])
    expect(entries(page, "message").locator("img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".tasks li")).to_have_text(["Edit the note"])
    expect(page.locator(".diff-line:is(.removed, .added)")).to_have_text(["-old", "+new"])
    expect(page.locator(".reply code")).to_have_text("note")
    expect(entries(page, "milestone")).to_contain_text("The agent finished")
    kinds = page.locator(".entry").evaluate_all("all => all.map((entry) => entry.dataset.kind)")
    assert kinds == ["action", "system_prompt", "message", "call", "action", "call", "milestone"]


def test_a_reply_shows_while_it_is_written(page, converse, model):
    watch(page, converse(agent=model.agent(stream=True)))
    send(page, "Go.")
    expect(entries(page, "thinking")).to_have_text("Thinking…")
    model.play(say("Half a "))
    expect(entries(page, "thinking")).to_contain_text("Half")
    model.play(say("thought."), None)
    expect(page.locator(".reply")).to_have_text(["Half a thought."])
    expect(entries(page, "thinking")).to_have_count(0)
