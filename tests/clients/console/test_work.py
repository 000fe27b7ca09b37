"""From an empty form to a patch."""

import os
import re
import subprocess
import zipfile

from model import Refusal, say, terminal
from playwright.sync_api import expect
from sandboxes import URL, native
from support import CONSOLE, Conversation, button, entries, open_tab, status, watch

ANSWER = """## What I did

Fixed `add`, which **subtracted**. See [the notes](https://example.org/notes) and [this](javascript:alert(1)).

1. Read the code
2. Changed one sign <img src=x onerror=alert(1)>

| File | Lines |
|---|--:|
| `sums.py` | 1 |

```python
def add(a, b):
    return a + b  # was a - b
```
"""
FILES = {
    "sums.py": 'def add(a, b):\r\n    """Adds two numbers."""\r\n    return a - b\r\n',
    ".gitignore": "\ufeff.env\r\n/built/\r\n*.lo[[:alpha:]]\r\n[z-a]\r\ndocs/*\r\n!docs/built\r\n!kept.log\r\n",
    "docs/built/" + "long name " * 12 + "船.md": "",
    **dict.fromkeys([".env", "built/a", "docs/.env", "docs/a.log", "docs/kept.log", ".git/config"], ""),
}


def look(page, name):
    """With `SCREENSHOTS` set to a folder, keeps a picture for a person to look at."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_a_folder_goes_in_and_a_patch_comes_out_with_a_wrong_key_mended_on_the_way(page, model, conversations, tmp_path):
    for name, text in FILES.items():
        (tmp_path / "sums" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sums" / name).write_bytes(text.encode())
    page.goto(URL)
    button(page, "New conversation").click()
    form = page.get_by_role("dialog")
    form.locator("input[type=file]").set_input_files(tmp_path / "sums")
    typed = {"Task": "Fix the sum.", "Model": "openai/gpt-4o", "The provider's key": "sk-wrong", "Base URL": model.url}
    for label, value in (typed | {"Budget": "2"}).items():
        form.get_by_label(re.compile(f"^{label}")).fill(value)
    form.get_by_label("Ask for approval").select_option("always")
    expect(form.get_by_role("status")).to_contain_text("files to send: 4")
    look(page, "form")
    model.play(Refusal(401, "Incorrect API key provided"))
    button(form, "Create").click()
    expect(status(page)).to_have_text("Error")
    conversations.append(conversation := Conversation.existing(page.url.split("/")[-1]))
    assert set(conversation.sh("git ls-files -z | tr '\\0' '\\n'").splitlines()) == {*list(FILES)[:3], "docs/kept.log"}
    look(page, "wrong-key")

    button(page, "Change the model or key").click()
    form.get_by_label("The provider's key").fill("sk-scripted")
    look(page, "model")
    model.play(terminal("sed -i 's/a - b/a + b/' sums.py; touch '<b>new' run.log"), say(ANSWER))
    button(form, "Change").click()
    button(page, "Allow").click()
    reply = entries(page, "reply").last
    expect(reply.locator("td").first).to_have_text("sums.py")
    expect(reply.locator("[data-token=keyword]")).to_have_text(["def", "return"])
    expect(reply.locator("a")).to_have_text(["the notes"])
    expect(reply.locator("li").last).to_have_text("Changed one sign <img src=x onerror=alert(1)>")
    look(page, "answer")

    open_tab(page, "Changes")
    expect(page.locator(".work summary code")).to_have_text(["<b>new", "sums.py"])
    expect(page.locator(".work .diff-line.added")).to_have_text(["+    return a + b"])
    look(page, "changes")
    with page.expect_download() as patch:
        button(page, "Download the patch").click()
    subprocess.run(["git", "apply", patch.value.path()], cwd=tmp_path / "sums", check=True)
    assert (tmp_path / "sums/sums.py").read_bytes().endswith(b"a + b\r\n")
    with page.expect_download() as trajectory:
        button(page, "Export the trajectory").click()
    archive = zipfile.ZipFile(trajectory.value.path())
    assert any(b"Fix the sum." in archive.read(name) for name in archive.namelist())


def test_a_repository_and_a_saved_profile_start_a_conversation(page, model, conversations):
    native("POST", "/api/profiles/saved", {"llm": model.agent()["llm"]})
    page.goto(CONSOLE)
    button(page, "New conversation").click()
    form = page.get_by_role("dialog")
    expect(form.get_by_label("Saved profile")).to_have_value("saved")
    before = len(native("GET", "/api/conversations")["items"])
    form.get_by_label("Task").fill("Hello.")
    form.get_by_label("Start from a repository").fill("/no/such.git")
    button(form, "Create").click()
    expect(form.get_by_role("alert")).to_contain_text("/no/such.git")
    assert len(native("GET", "/api/conversations")["items"]) == before
    form.get_by_label("Start from a repository").fill("")
    model.play(say("Ahoy."))
    button(form, "Create").click()
    expect(entries(page, "reply")).to_contain_text("Ahoy.")
    conversations.append(Conversation.existing(page.url.split("/")[-1]))
    native("DELETE", "/api/profiles/saved")


def test_a_file_is_edited_with_its_line_ends_and_never_over_a_newer_change(page, converse):
    conversation = converse()
    conversation.act("write", path="sums.py", content=FILES["sums.py"])
    watch(page, conversation)
    open_tab(page, "Files")
    page.get_by_role("link", name="sums.py").click()
    expect(page.locator(".numbered .line")).to_have_count(3)
    look(page, "file")
    form = page.get_by_role("dialog")
    button(page, "Edit").click()
    look(page, "editor")
    form.locator("textarea").fill("a = 1\nb = 2\n")
    button(form, "Save").click()
    expect(page.locator(".numbered .line")).to_have_text(["a = 1", "b = 2"])
    assert conversation.sh("cat -A sums.py") == "a = 1^M$\nb = 2^M$\n"
    button(page, "Edit").click()
    conversation.sh("echo newer >sums.py")
    button(form, "Save").click()
    expect(form.get_by_role("alert")).to_contain_text("has changed")
    assert conversation.sh("cat sums.py") == "newer\n"


def test_a_listening_port_is_offered_and_a_closed_one_is_a_page(page, converse):
    conversation = converse()
    conversation.act("write", path="index.html", content='<p id="state"></p><script src="/app.js"></script>')
    conversation.act("write", path="app.js", content='state.textContent = "Started"')
    page.goto(f"{conversation.link}/preview")
    page.get_by_label("Port").fill("3112")
    with page.context.expect_page() as opened:
        button(page, "Open").click()
    expect(opened.value.locator("h1")).to_contain_text("port 3112")
    look(opened.value, "closed")
    conversation.sh("python3 -m http.server 3112 --bind 127.0.0.1 &>/dev/null &")
    expect(opened.value.locator("p#state")).to_have_text("Started")
    opened.value.close()
    button(page, "Refresh").click()
    expect(button(page, "3112")).to_be_visible()
    look(page, "ports")
    conversation.sh("kill $!")
