"""Errors of both kinds stand in the timeline, in the reader's language."""

import json
import urllib.request

import pytest
from model import Refusal, call
from playwright.sync_api import expect
from sandboxes import KEY, URL
from support import button, entries, signed_in, watch


def titles(language):
    request = urllib.request.Request(f"{URL}/api/errors", headers={"X-API-Key": KEY, "Accept-Language": language})
    with urllib.request.urlopen(request, timeout=60) as reply:
        return {code: meaning["title"] for code, meaning in json.load(reply)["codes"].items()}


@pytest.fixture
def failed(converse, model):
    """A conversation with an error that its agent can act on, and then one that only a person can."""
    conversation = converse(agent=model.agent())
    model.play(call("file_editor", command="view", path="/no/such/file"), Refusal(401, "Incorrect API key provided"))
    conversation.tell("Go.")
    conversation.reaches("error")
    return conversation


def test_a_known_code_has_plain_words_in_either_language_and_details_behind_a_button(own_window, failed):
    page = signed_in(own_window(locale="zh-CN"))
    watch(page, failed)
    [fatal] = failed.events("error")
    errors = [
        (entries(page, "action").locator(".problem[data-tone=warn]"), "file_not_found", "/no/such/file"),
        (entries(page, "error").locator(".problem[data-tone=bad]"), fatal["code"], "Incorrect API key provided"),
    ]

    def check(language, details):
        expect(page.locator("html")).to_have_attribute("lang", language)
        for problem, code, detail in errors:
            expect(problem.locator("strong")).to_have_text(titles(language)[code])
            expect(problem.get_by_text(detail)).to_be_hidden()
            button(problem, details).click()
            expect(problem.get_by_text(detail)).to_be_visible()
            expect(button(problem, details)).to_have_attribute("aria-expanded", "true")
        expect(page.locator(".problem")).to_have_count(2)

    assert titles("zh") != titles("en")
    check("zh", "详情")
    button(page, "English").click()
    check("en", "Details")


def test_an_unknown_code_shows_its_details(page, failed):
    [fatal] = failed.events("error")

    def rename_the_codes(route):
        text = route.fetch().text().replace('"file_not_found"', '"novel_failure"')
        route.fulfill(body=text.replace(f'"{fatal["code"]}"', '"novel_ending"'))

    page.route("**/log?*", rename_the_codes)
    watch(page, failed)
    expect(entries(page, "action").get_by_text("novel_failure: ")).to_be_visible()
    expect(entries(page, "error").get_by_text(f"novel_ending: {fatal['detail']}")).to_be_visible()
    expect(page.locator(".problem button")).to_have_count(0)
