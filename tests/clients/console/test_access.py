"""With the keyboard alone, on a phone, and in the dark."""

from model import Refusal, call, say, terminal
from playwright.sync_api import expect
from support import CONSOLE, button, entries, status, watch

LONG = "unbroken" * 20
# Whatever sticks out of the window, or scrolls sideways, apart from text that is cut with an ellipsis.
TOO_WIDE = """() => [...document.querySelectorAll("html, body *")].filter((node) => {
  if (!node.checkVisibility() || node.parentElement?.closest(".clip, .chip")) return false;
  const scrolls = getComputedStyle(node).overflowX === "auto" && node.scrollWidth > node.clientWidth;
  return scrolls || node.getBoundingClientRect().right > innerWidth + 1;
}).map((node) => node.cloneNode().outerHTML)"""


def tab_to(page, target, key="Tab"):
    expect(target).to_be_visible()
    for _ in range(150):
        page.keyboard.press(key)
        if target.evaluate("node => node.matches(':focus-visible')"):
            return
    raise AssertionError(f"the keyboard does not reach {target}")


def test_the_keyboard_is_enough(page, converse, model):
    converse("By keyboard", agent=model.agent(), confirmation_policy={"kind": "AlwaysConfirm"})
    model.play(terminal("true"), say("Done."))
    page.goto(CONSOLE)
    tab_to(page, button(page, "Skip to content"))
    expect(button(page, "Skip to content")).to_be_in_viewport()
    page.keyboard.press("Enter")
    tab_to(page, button(page, "New conversation"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_label("Task")).to_be_focused()
    page.keyboard.press("Escape")
    expect(button(page, "New conversation")).to_be_focused()

    tab_to(page, page.get_by_role("link", name="By keyboard"))
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_label("Send a message to the agent"))
    for keys in ["a", "Shift+Enter", "b", "Enter"]:
        page.keyboard.press(keys)
    expect(entries(page, "message").locator(".prose")).to_have_js_property("textContent", "a\nb")
    tab_to(page, button(page, "Allow"), "Shift+Tab")
    page.keyboard.press("Space")
    expect(status(page)).to_have_text("Finished")
    expect(page.get_by_role("log")).to_be_focused()


def test_nothing_is_wider_than_a_phone(page, converse, model):
    conversation = converse(LONG, agent=model.agent(), tags={"long": LONG})
    path = conversation.sh(f"echo {LONG} | tee {LONG}; realpath {LONG}").split()[-1]
    model.play(
        call("file_editor", LONG, command="str_replace", path=path, old_str=LONG, new_str=LONG.upper()),
        call("file_editor", command="view", path=f"/{LONG}"),
        Refusal(429, LONG, {"Retry-After": 7200}),
    )
    conversation.tell(LONG)
    page.set_viewport_size({"width": 360, "height": 700})
    watch(page, conversation)
    views = [
        (conversation.link, ".countdown"),
        (f"{conversation.link}/files", ".file-row"),
        (f"{conversation.link}/terminal", ".terminal [data-tone=good]"),
        (f"{conversation.link}/preview", ".preview-form"),
        (f"{conversation.link}/details", ".plots"),
        (f"{CONSOLE}#/runtimes/{conversation.runtime_id}", ".conversation-row"),
        (f"{CONSOLE}#/", ".runtime-card"),
    ]

    def check_every_view():
        for link, part in views:
            page.goto(link)
            expect(page.locator(part).first).to_be_visible()
            assert page.evaluate(TOO_WIDE) == [], link

    check_every_view()
    button(page, "中文").click()
    expect(page.locator("h1")).to_have_text("总览")
    check_every_view()


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    dark, light = "rgb(13, 19, 28)", "rgb(245, 246, 248)"
    page.emulate_media(color_scheme="dark")
    page.goto(CONSOLE)
    expect(page.locator("body")).to_have_css("background-color", dark)
    button(page, "Theme: as the system").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)
