"""Signing in, and everything at a glance."""

import re
import uuid

from model import Refusal, say
from playwright.sync_api import expect
from sandboxes import KEY, native
from support import CONSOLE, button, entries, send


def test_only_the_servers_key_signs_in_and_only_the_tab_keeps_it(own_window, runtime, tolerated):
    tolerated += ["401", "403"]
    page = own_window()
    page.goto(f"{CONSOLE}#/runtimes/{runtime['id']}")
    field = page.get_by_label("The server's key")
    expect(field).to_be_focused()
    wrong = "not this server's key"
    for key, answer in [("a guess", wrong), (runtime["key"], "only one runtime"), ("钥匙", wrong)]:
        field.fill(key)
        field.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(answer)
    field.fill(KEY)
    field.press("Enter")
    expect(page.locator("h1")).to_have_text(f"Runtime {runtime['id'][-8:]}")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]

    page.reload()
    button(page, "Sign out").click()
    expect(field).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0

    page.evaluate("sessionStorage.setItem('lifeboat.key', 'replaced')")
    page.reload()
    expect(page.get_by_role("alert")).to_have_text("The server no longer takes that key.")


def test_a_label_narrows_the_totals_the_conversations_and_the_runtimes(page, converse, model, runtime):
    team = uuid.uuid4().hex
    converse("Another team's")
    waiting = converse("Rate-limited", agent=model.agent(), runtime={"labels": {"team": team}, "memory_mb": 256})
    model.play(Refusal(429, "Slow down.", {"Retry-After": 3600}))
    waiting.tell("Go.")
    page.goto(CONSOLE)
    rows, cards = page.locator(".conversation-row"), page.locator(".runtime-card")
    search = page.get_by_label("Filter by label")
    expect(rows.filter(has_text="Another team's")).to_be_visible()
    shared = cards.filter(has_text=runtime["id"][-8:])
    expect(shared).to_contain_text(re.compile(r"CPU\d+%.*Memory[\d.]+ .iB"))
    expect(shared.locator(".plot-line")).to_have_count(2)

    cards.get_by_role("link", name=f"team={team}").click()
    expect(search).to_have_value(f"team={team}")
    expect(rows).to_have_text([re.compile(r"Provider wait.*Rate-limited.*rate limit.*Retry in [\d:]{5}")])
    expect(page.locator(".tile dd")).to_have_text(["1", "0", "1", "0"])
    expect(cards).to_have_text([re.compile("Ready.* / 256 MiB.*No recoveries")])

    search.fill("team=nobody")
    search.press("Enter")
    expect(page.get_by_text("None has the label team=nobody.")).to_have_count(2)
    search.fill("")
    expect(rows.filter(has_text="Another team's")).to_be_visible()


def test_a_conversation_is_started_and_deleted(page, model, tolerated):
    tolerated.append("404")
    page.goto(CONSOLE)
    button(page, "New conversation").click()
    form = page.get_by_role("dialog")
    for label, value in [("Model", "openai/scripted"), ("The provider's key", "sk-scripted"), ("Base URL", model.url)]:
        form.get_by_label(re.compile(f"^{label}")).fill(value)
    button(form, "Create").click()
    model.play(say("Ahoy."))
    send(page, "Hello.")
    expect(entries(page, "reply")).to_contain_text("Ahoy.")

    link = page.url
    button(page, "Delete this conversation").click()
    button(form, "Delete").click()
    expect(page.locator("h1")).to_have_text("Overview")
    assert native("GET", f"/api/conversations?ids={link.split('/')[-1]}") == [None]
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("There is no such")
