"""Pause, resume, confirm, and retry now."""

from model import Refusal, say, terminal
from playwright.sync_api import expect
from support import button, entries, gate, send, status, watch


def test_pause_resume_and_interrupt(page, converse, model):
    conversation = converse(agent=model.agent())
    watch(page, conversation)
    model.play(terminal(gate("open")), terminal("echo begun; sleep 1000"))
    send(page, "Go.")
    actions = entries(page, "action")
    expect(actions.locator(".badge")).to_have_text("Running")
    button(page, "Pause").click()
    expect(status(page)).to_have_text("Paused")
    expect(button(page, "Resume")).to_be_focused()

    # The console's own shell does not wait for the agent's.
    page.get_by_role("radio", name="Command").check()
    send(page, "touch open")
    expect(actions.locator(".badge")).to_have_text(["exit 0", "exit 0"])
    assert len(model.requests) == 1

    button(page, "Resume").click()
    expect(actions.last.locator(".output")).to_have_text("begun")
    button(page, "Interrupt").click()
    expect(entries(page, "milestone")).to_contain_text(["was paused", "was resumed", "was interrupted"])
    expect(status(page)).to_have_text("Paused")


def test_a_call_is_rejected_and_another_allowed(page, converse, model):
    conversation = converse(agent=model.agent(), confirmation_policy={"kind": "AlwaysConfirm"})
    watch(page, conversation)
    model.play(terminal("touch unwanted"), terminal("touch wanted"), say("Done."))
    send(page, "Go.")
    question = entries(page, "confirmation")
    expect(question).to_contain_text("touch unwanted")
    expect(status(page)).to_have_text("Needs approval")
    question.get_by_role("textbox").fill("Not that one.")
    button(question, "Reject").click()
    expect(entries(page, "call").filter(has_text="Rejected")).to_contain_text("Not that one.")

    button(page, "Resume").click()
    expect(question).to_contain_text("touch wanted")
    button(question, "Allow").click()
    expect(status(page)).to_have_text("Finished")
    assert conversation.sh("ls").split() == ["wanted"]


def test_a_provider_wait_counts_down_until_retry_now(page, converse, model):
    watch(page, converse(agent=model.agent()))
    model.play(Refusal(429, "Slow down.", {"Retry-After": 3600}), say("Through."))
    send(page, "Go.")
    wait = entries(page, "wait")
    expect(wait).to_contain_text("rate limit was reached")
    expect(status(page)).to_have_text("Provider wait")
    countdown = wait.locator(".countdown time")
    expect(countdown).not_to_have_text(countdown.inner_text())

    button(wait, "Retry now").click()
    expect(entries(page, "reply")).to_contain_text("Through.")
    expect(wait.locator(".countdown, button")).to_have_count(0)


def test_a_message_whose_answer_was_lost_is_sent_again_and_arrives_once(page, converse, model, tolerated):
    tolerated.append("net::ERR_FAILED")
    conversation = converse(agent=model.agent())
    watch(page, conversation)

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    # The console tries twice by itself.
    page.route("**/events", lose_the_answer, times=2)
    box = page.get_by_label("Send a message to the agent")
    box.fill("Only once.")
    box.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    box.press("Enter")
    expect(box).to_have_value("")
    assert len(conversation.events("message")) == 1
