"""One window and one runtime that most tests share, and a watch on whatever goes wrong in the page."""

import contextlib
import uuid

import pytest
import sandboxes
from model import Model
from playwright.sync_api import expect, sync_playwright
from support import PATIENCE, Conversation, launch, signed_in

expect.set_options(timeout=PATIENCE * 1000)

DESKTOP = {"width": 1280, "height": 720}
REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (e) => console.error('CSP', e.violatedDirective))"


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture(scope="session")
def runtime():
    with sandboxes.runtime() as made:
        yield made


@pytest.fixture(scope="session")
def complaints():
    """Exceptions, logged errors, breaches of the policy, and URLs that are foreign or have the key."""
    return []


@pytest.fixture(autouse=True)
def tolerated(complaints):
    """Any complaint fails its test, unless the test adds a part of it here."""
    tolerated = []
    yield tolerated
    unexpected = [complaint for complaint in complaints if not any(part in complaint for part in tolerated)]
    complaints.clear()
    assert not unexpected


@pytest.fixture(scope="session")
def open_window(browser, complaints):
    def check_address(url):
        if sandboxes.KEY in url or not url.replace("ws://", "http://").startswith((sandboxes.URL, "data:")):
            complaints.append(f"asked for {url}")

    def check_message(message):
        # Chromium logs every refusal, and this one is how the server says that an action has no step of its own.
        is_merged = "/changes?" in message.location["url"] and "status of 409" in message.text
        if message.type == "error" and not is_merged:
            complaints.append(message.text)

    def open_window(locale="en-US"):
        page = browser.new_page(locale=locale, reduced_motion="reduce", viewport=DESKTOP)
        page.set_default_timeout(PATIENCE * 1000)
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("console", check_message)
        page.on("pageerror", lambda error: complaints.append(f"{error} {error.stack}"))
        page.on("request", lambda request: check_address(request.url))
        page.on("websocket", lambda socket: check_address(socket.url))
        return page

    return open_window


@pytest.fixture
def own_window(open_window, tolerated):
    """For a test that cannot share one. Each costs seconds."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(open_window(**options))


@pytest.fixture(scope="session")
def shared_window(open_window):
    return signed_in(open_window())


@pytest.fixture
def page(shared_window, tolerated):
    page = shared_window
    yield page
    if page.url.startswith(sandboxes.URL):
        page.evaluate("localStorage.clear()")
    page.goto("about:blank")
    page.unroute_all(behavior="ignoreErrors")
    page.set_viewport_size(DESKTOP)
    page.emulate_media(color_scheme="light")


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture(scope="session")
def conversations():
    """They are deleted at the end, as an open page would complain of a conversation that went before it."""
    made = []
    yield made
    for conversation in made:
        conversation.delete()


@pytest.fixture
def converse(runtime, conversations):
    """Makes a conversation: in a folder of its own on the shared runtime, unless it is given a `runtime`."""

    def converse(title=None, **request):
        shared = {"runtime_id": runtime["id"], "workspace": {"working_dir": f"/workspace/{uuid.uuid4().hex}"}}
        conversations.append(Conversation(title, **({} if "runtime" in request else shared) | request))
        return conversations[-1]

    return converse
