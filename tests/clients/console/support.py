"""Debian's Chromium, ways around the console, and conversations as the API has them."""

import base64
from pathlib import Path

from playwright.sync_api import expect
from sandboxes import KEY, URL, native
from scripted import until

PATIENCE = 90
CONSOLE = f"{URL}/console"
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def launch(playwright):
    return playwright.chromium.launch(executable_path=Path(__file__).with_name("chromium.py"), args=["--disable-gpu"])


def signed_in(page):
    """Gives the tab the key, as the form does."""
    page.add_init_script(f"if (location.pathname === '/console') sessionStorage.setItem('lifeboat.key', {KEY!r})")
    return page


def watch(page, conversation):
    """Opens the timeline, and waits until it is live."""
    page.goto(conversation.link)
    expect(page.locator("[role=log]:not([aria-busy])")).to_be_visible()


def send(page, text):
    box = page.locator(".composer textarea")
    box.fill(text)
    box.press("Enter")
    expect(box).to_have_value("")


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def entries(page, kind):
    return page.locator(f".entry[data-kind={kind}]")


def status(page):
    return page.locator(".workspace-head [role=status]")


def open_tab(page, name):
    page.locator(".tabs").get_by_role("link", name=name).click()


def terminal_screen(page):
    return page.frame_locator("iframe").locator(".xterm-rows")


def gate(name):
    """A command that waits until that file exists."""
    return f"until [ -e {name} ]; do sleep 0.05; done"


class Conversation:
    def __init__(self, title=None, **request):
        self.know(native("POST", "/api/conversations", {"autotitle": False} | request))
        if title:
            native("PATCH", self.path, {"title": title})

    @classmethod
    def existing(cls, conversation_id):
        found = cls.__new__(cls)
        found.know(native("GET", f"/api/conversations/{conversation_id}"))
        return found

    def know(self, info):
        self.id, self.runtime_id = info["id"], info["runtime_id"]
        self.path, self.link = f"/api/conversations/{self.id}", f"{CONSOLE}#/conversations/{self.id}"

    def act(self, kind, **fields):
        return native("POST", f"{self.path}/actions", {"kind": kind} | fields)

    def sh(self, command):
        observation = self.act("run", command=command, timeout=PATIENCE)
        assert observation["exit_code"] == 0, observation
        return observation["output"]

    def tell(self, content):
        native("POST", f"{self.path}/events", {"content": content, "run": True})

    def state(self):
        return native("GET", self.path)

    def events(self, kind):
        return [event for event in native("GET", f"{self.path}/log?limit=1000")["items"] if event["kind"] == kind]

    def reaches(self, status):
        until(lambda: self.state()["execution_status"] == status)

    def delete(self):
        if native("GET", f"/api/conversations?ids={self.id}") != [None]:
            native("DELETE", self.path)
