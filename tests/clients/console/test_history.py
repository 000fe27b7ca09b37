"""The files that a command changed, and going back to it."""

import json
import re

import pytest
from model import say, terminal
from playwright.sync_api import expect
from sandboxes import native
from support import Conversation, button, entries, gate, send, signed_in, until, watch

MARKUP = "<img src=x onerror=alert(1)>"


def saved(conversation, command):
    """Runs it, and waits until it has a step of its own."""
    conversation.sh(command)
    native("GET", f"/api/runtimes/{conversation.runtime_id}/history")


def card(page, words):
    return entries(page, "action").filter(has=page.locator(".subject", has_text=words))


def choose(entry, control):
    entry.hover()
    button(entry, control).click()
    return entry.page.get_by_role("dialog")


def confirm(dialog, verb):
    button(dialog, verb).click()
    expect(dialog).to_have_count(0)


def taken_back(page):
    return page.locator(".entry[data-taken-back] .subject")


@pytest.fixture(autouse=True)
def no_runtime_is_left(conversations):
    """These tests make many, which would crowd the overview of later ones. By now their pages have closed."""
    before = len(conversations)
    yield
    for conversation in conversations[before:]:
        conversation.delete()


@pytest.fixture
def fork_from(page, conversations):
    """Forks at an entry, and returns the conversation that the page then shows."""

    def fork_from(entry):
        source = page.url
        confirm(choose(entry, "Fork from here"), "Fork")
        expect(page).not_to_have_url(source)
        conversations.append(Conversation.existing(page.url.rsplit("/", 1)[1]))
        return conversations[-1]

    return fork_from


def two_turns(conversation, model):
    """Each changes `note`."""
    for number, word in enumerate(["one", "two"], 1):
        model.play(terminal(f"echo {word} > note"))
        conversation.tell(f"Write {word}.")
        until(lambda number=number: len(model.requests) == 2 * number)
        native("GET", f"/api/runtimes/{conversation.runtime_id}/history")
        model.play(say(f"I wrote {word}."))
        conversation.reaches("finished")


def next_request(page, conversation, model):
    asked = len(model.requests)
    model.play(say("Done."))
    send(page, "Instead.")
    until(lambda: len(model.requests) > asked)
    conversation.reaches("finished")
    return json.dumps(model.requests[-1]["messages"])


def test_a_command_lists_its_files_and_each_opens_to_its_patch(page, converse):
    conversation = converse(runtime={})
    saved(conversation, "echo old > note; touch gone")
    saved(conversation, rf"echo new > note; rm gone; printf '\0' > zero; echo '{MARKUP}' > $'船 {MARKUP}\e'")
    saved(conversation, "true")
    saved(conversation, "touch $(seq 101)")
    patches = []
    page.route("**/patch?*", lambda route: (patches.append(route.request.url), route.continue_()))
    watch(page, conversation)
    expect(card(page, "true").locator(".changes")).to_have_text("No file changed")

    changes = card(page, "echo new").locator(".changes")
    changes.get_by_text("4 files changed").click()
    files = changes.locator("li")
    expect(files).to_have_text(["Removedgone", "Modifiednote", "Addedzero", f"Added船 {MARKUP}␛"])
    assert not patches
    for file in files.all():
        file.locator("summary").click()
    expect(changes.locator(".diff-line:is(.removed, .added)")).to_have_text(["-old", "+new", f"+{MARKUP}"])
    expect(files.nth(0)).to_contain_text("No line changed")
    expect(files.nth(2)).to_contain_text("not text")
    expect(page.locator(".entry img")).to_have_count(0)

    many = card(page, "seq 101").locator(".changes")
    many.scroll_into_view_if_needed()
    many.get_by_text("Over 100 files changed").click()
    button(many, "Show more").click()
    expect(many.locator(".change")).to_have_count(101)


def test_a_merged_step_and_unsaved_work_are_told_in_chinese(own_window, converse):
    """The server's answers are made up, as neither can be brought about at will."""
    page, conversation = signed_in(own_window(locale="zh-CN")), converse()
    conversation.sh("true")
    path = f"/api/runtimes/{conversation.runtime_id}"
    runtime = native("GET", path) | {"unsaved_actions": 1, "unsaved_reason": f"the disk is full {MARKUP}"}
    page.route(f"**{path}", lambda route: route.fulfill(json=runtime))
    page.route("**/changes?*", lambda route: route.fulfill(status=409, json={"code": "no_such_step", "detail": ""}))
    watch(page, conversation)
    expect(page.locator(".changes > summary")).to_have_text("已并入之后的步骤，或已被精简")
    expect(page.locator(".unsaved")).to_have_text(re.compile(f"^文件历史目前无法保存.*{re.escape(MARKUP)}$"))
    runtime["unsaved_reason"] = None
    expect(page.locator(".unsaved")).to_be_empty()


def test_a_rewind_takes_the_context_and_the_files_back_and_can_be_undone(page, converse, model):
    conversation = converse(agent=model.agent(), runtime={})
    two_turns(conversation, model)
    watch(page, conversation)
    confirm(choose(card(page, "echo one"), "Rewind to here"), "Cancel")
    assert not conversation.events("rewind")

    confirm(choose(card(page, "echo one"), "Rewind to here"), "Rewind")
    expect(entries(page, "rewind")).to_contain_text("The conversation and its files went back")
    expect(taken_back(page)).to_have_text(["echo two > note"])
    expect(entries(page, "recovery")).to_have_count(0)
    expect(card(page, "echo two").locator(".card")).to_have_css("border-style", "dashed")
    request = next_request(page, conversation, model)
    assert "echo one" in request and "echo two" not in request and "has none" not in request
    assert conversation.sh("cat note") == "one\n"

    button(entries(page, "rewind"), "Undo").click()
    confirm(page.get_by_role("dialog"), "Rewind")
    expect(taken_back(page)).to_have_text(["cat note"])
    page.reload()
    expect(taken_back(page)).to_have_text(["cat note"])
    assert conversation.sh("cat note") == "two\n"


def test_a_shared_runtime_is_asked_about_and_a_refusal_stays_in_the_dialog(page, converse, tolerated):
    tolerated.append("status of 409")
    conversation, other = converse(), converse()
    saved(conversation, "echo one > note")
    saved(conversation, "echo two > note")
    watch(page, conversation)
    send(page, gate("/tmp/rewind"))
    expect(card(page, "until").locator(".badge")).to_have_text("Running")
    dialog = choose(card(page, "echo one"), "Rewind to here")
    expect(dialog).to_contain_text("Others use this runtime")
    expect(dialog.locator(":checked")).to_have_count(0)
    dialog.get_by_label("Leave the files as they are").check()
    button(dialog, "Rewind").click()
    expect(dialog.get_by_role("alert")).to_contain_text("the conversation is at work")

    other.sh("touch /tmp/rewind")
    expect(card(page, "until").locator(".badge")).to_have_text("exit 0")
    confirm(dialog, "Rewind")
    expect(entries(page, "rewind")).to_contain_text("the files stayed")
    assert conversation.sh("cat note") == "two\n"


def test_those_who_use_a_runtime_with_no_conversation_count_too(page, conversations, tolerated):
    tolerated.append("status of 422")
    runtime_id = native("POST", "/api/runtimes", {})["id"]
    try:
        conversation = Conversation(runtime_id=runtime_id)
        conversations.append(conversation)
        saved(conversation, "echo one > note")
        native("POST", f"/api/runtimes/{runtime_id}/actions", {"kind": "write", "path": "note", "content": "theirs"})
        watch(page, conversation)
        dialog = choose(card(page, "echo one"), "Rewind to here")
        button(dialog, "Rewind").click()
        dialog.get_by_label("Take every file back").check()
        expect(dialog.get_by_role("alert", include_hidden=True)).to_be_empty()
        confirm(dialog, "Rewind")
        assert conversation.sh("cat note") == "one\n"
    finally:
        page.goto("about:blank")
        native("DELETE", f"/api/runtimes/{runtime_id}")


def test_a_fork_has_the_agent_and_the_files_of_that_moment(page, converse, model, fork_from):
    conversation = converse(agent=model.agent(), runtime={})
    two_turns(conversation, model)
    watch(page, conversation)
    fork = fork_from(card(page, "echo one"))
    expect(page.locator(".subject")).to_have_text(["echo one > note"])
    expect(page.locator(".changes")).to_contain_text("the conversation that this was forked from")
    request = next_request(page, fork, model)
    assert "echo one" in request and "echo two" not in request
    assert (fork.sh("cat note"), conversation.sh("cat note")) == ("one\n", "two\n")

    watch(page, conversation)
    assert fork_from(entries(page, "reply").first).sh("cat note") == "one\n"


def test_a_conversation_with_no_agent_forks_its_files_and_its_folder(page, converse, fork_from):
    conversation = converse()
    saved(conversation, "echo one > note")
    saved(conversation, "echo two > note")
    watch(page, conversation)
    fork = fork_from(card(page, "echo one"))
    assert fork.runtime_id != conversation.runtime_id
    assert (fork.sh("cat note"), conversation.sh("cat note")) == ("one\n", "two\n")
