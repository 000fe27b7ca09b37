"""Whatever a sandbox, a client or a model sends stays text."""

import shlex

from model import Refusal, call, say, terminal
from playwright.sync_api import expect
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

MARKUP = "<img src=x onerror=alert(1) class=planted><b class=planted>"
# A colour, a window title, and a mark that turns the text after it around.
ESCAPES = "\x1b[31m\x1b]0;title\x07\u202e"
NASTY, SHOWN = MARKUP + ESCAPES, MARKUP + "␛[31m␛]0;title␇⟨U+202E⟩"


def stayed_text(page):
    assert page.locator(".planted, main script, main a[href^=javascript]").count() == 0
    assert not set(page.locator("body").text_content() + page.title()) & set("\x1b\x07\u202e")


def test_output_and_file_names(page, converse):
    conversation = converse()
    conversation.act("write", path=NASTY, content=NASTY + "\n")
    watch(page, conversation)
    send(page, f"cat ./*; {gate('/tmp/' + conversation.id)}")
    running = entries(page, "action").nth(1)
    expect(running.locator(".output")).to_contain_text(MARKUP)
    stayed_text(page)
    conversation.act("exec", argv=["sh", "-c", f"cat ./*; cat ./* >&2; touch /tmp/{conversation.id}"])
    expect(entries(page, "action").last.locator(".output")).to_have_text([SHOWN, SHOWN])
    expect(running.locator(".badge")).to_have_text("exit 0")
    expect(entries(page, "action").first.locator(".subject")).to_have_text(SHOWN)
    stayed_text(page)

    open_tab(page, "Files")
    page.locator(".files").get_by_role("link", name=SHOWN).click()
    expect(page.locator(".file-text")).to_have_text(SHOWN)
    expect(page.locator(".crumbs [aria-current]")).to_have_text(SHOWN)
    stayed_text(page)

    title = page.title()
    open_tab(page, "Terminal")
    expect(page.locator(".terminal [role=status]")).to_have_text("Connected")
    page.keyboard.type(f"clear; cat /workspace/*/{shlex.quote(MARKUP[:8])}*\n")
    expect(terminal_screen(page)).to_contain_text(MARKUP)
    assert (terminal_screen(page).locator(".planted").count(), page.title()) == (0, title)


def test_labels_titles_and_what_a_model_says(page, converse, model):
    conversation = converse(NASTY, agent=model.agent(), runtime={"labels": {"note": NASTY}})
    link, outside = "[a link](javascript:alert(1))", f"{model.url}/tracker.png"
    model.play(
        terminal(f"echo {shlex.quote(MARKUP)}", f"{NASTY} **{MARKUP}** {link}\n```html\n{MARKUP}\n```"),
        call("not_a_tool", **{MARKUP: NASTY}),
        call("terminal", command={"toString": 1}),
        call("file_editor", command="constructor", path=[1]),
        call("think", thought={"toString": 1}),
        Refusal(400, MARKUP),
    )
    conversation.tell([{"type": "text", "text": NASTY}, {"type": "image", "image_urls": [outside]}])
    watch(page, conversation)
    button(entries(page, "error"), "Details").click()
    expect(entries(page, "error")).to_contain_text(MARKUP)
    expect(entries(page, "reply")).to_contain_text(f"{SHOWN} {MARKUP} a link{MARKUP}")
    expect(entries(page, "reply").locator("a")).to_have_count(0)
    expect(entries(page, "message")).to_contain_text(f"{SHOWN}Image · {outside}")
    expect(entries(page, "call").locator(".badge")).to_have_text(["Failed"] * 4)
    expect(page.locator("h1")).to_have_text(SHOWN)
    stayed_text(page)

    model.play(say(NASTY))
    button(page, "Resume").click()
    expect(entries(page, "reply")).to_have_count(2)
    page.locator(".side .chip").click()
    row = page.locator(".conversation-row").first
    expect(row.locator(".cover, .activity, .chip")).to_have_text([SHOWN, SHOWN, f"note={SHOWN}"])
    expect(page.locator(".runtime-card .chip")).to_have_text([f"note={SHOWN}"])
    stayed_text(page)


def test_the_browser_refuses_to_parse_markup_or_run_an_inline_script(page, tolerated):
    tolerated += ["CSP", "Trusted"]
    page.goto(CONSOLE)
    for attempt in ["document.body.innerHTML = '<b>'", "document.createElement('script').text = '1'"]:
        assert page.evaluate(f"() => {{ try {{ {attempt} }} catch (error) {{ return error.name }} }}") == "TypeError"
