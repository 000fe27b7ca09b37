"""The terminal, the file browser and previews."""

import io
import json
import tarfile

from playwright.sync_api import expect
from sandboxes import KEY, URL, native
from support import PIXEL, button, terminal_screen, until

PRYING_PAGE = """<!doctype html><script type="module">
const tries = {
  session: () => sessionStorage.getItem("lifeboat.key"),
  local: () => localStorage.length,
  cookie: () => document.cookie,
  opener: () => opener.sessionStorage.getItem("lifeboat.key"),
  api: async () => (await fetch("/api/runtimes", { credentials: "include" })).text(),
};
const found = { origin: self.origin };
for (const [name, attempt] of Object.entries(tries)) {
  try { found[name] = await attempt(); } catch { found[name] = "refused"; }
}
document.body.append(Object.assign(document.createElement("output"), { textContent: JSON.stringify(found) }));
</script><body>"""
OPENS = """url => new Promise((say) => {
  Object.assign(new WebSocket(url), { onopen: () => say(true), onerror: () => say(false) });
})"""


def test_the_terminal_takes_keys_follows_the_window_and_ends(page, converse):
    page.goto(f"{converse().link}/terminal")
    screen, state = terminal_screen(page), page.locator(".terminal [role=status]")
    expect(state).to_have_text("Connected")
    page.keyboard.type("(echo beg''un; exec sleep 1000)\n")
    expect(screen).to_contain_text("begun")
    page.keyboard.press("Control+c")
    expect(screen).to_contain_text("^C")

    rows = screen.locator("> div")
    before = rows.count()
    page.set_viewport_size({"width": 900, "height": 500})
    expect(rows).not_to_have_count(before)
    page.keyboard.type("echo rows=$(stty size | cut -d' ' -f1) ")
    page.keyboard.insert_text("你好")
    page.keyboard.press("Enter")
    expect(screen).to_contain_text(f"rows={rows.count()} 你好")

    page.keyboard.press("Shift+Escape")
    expect(page.locator(".terminal .toolbar")).to_be_focused()
    screen.click(force=True)
    page.keyboard.type("exit 7\n")
    expect(state).to_have_text("The shell ended with exit code 7")
    expect(button(page, "New shell")).to_be_focused()
    page.keyboard.press("Enter")
    expect(state).to_have_text("Connected")


def test_files_are_uploaded_shown_replaced_and_downloaded(page, converse):
    conversation = converse()
    conversation.sh("mkdir folder; echo inside > folder/note.txt")
    page.goto(f"{conversation.link}/files")
    names, data = page.locator(".file-row a"), bytes(range(256)) * 1000

    def upload(files):
        with page.expect_file_chooser() as chooser:
            button(page, "Upload").click()
        chooser.value.set_files([{"name": name, "mimeType": "", "buffer": files[name]} for name in files])

    def download(name):
        with page.expect_download() as started:
            button(page, f"Download {name}").click()
        assert KEY not in started.value.url
        return started.value.suggested_filename, started.value.path().read_bytes()

    upload({"a #1 & 数据.bin": data, "pixel.png": b"a draft"})
    expect(names).to_have_text(["folder", "a #1 & 数据.bin", "pixel.png"])
    assert download("a #1 & 数据.bin") == ("a #1 & 数据.bin", data)
    name, archive = download("folder")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert name == "folder.tar" and any(member.endswith("note.txt") for member in tar.getnames())

    upload({"pixel.png": PIXEL})
    button(page.get_by_role("dialog"), "Replace").click()
    expect(page.locator(".file-row").last).to_contain_text(f"{len(PIXEL)} B")
    names.last.click()
    expect(page.locator("img.picture")).to_have_js_property("naturalWidth", 1)
    page.go_back()
    page.get_by_role("link", name="folder", exact=True).click()
    page.get_by_role("link", name="note.txt").click()
    expect(page.locator(".file-text")).to_have_text("inside")


def test_a_previewed_page_gets_no_credential_and_no_socket(page, converse):
    conversation = converse()
    conversation.act("write", path="index.html", content=PRYING_PAGE)
    conversation.sh("python3 -m http.server 3111 --bind 127.0.0.1 &>/dev/null &")
    until(lambda: conversation.act("exec", argv=["curl", "--silent", "127.0.0.1:3111"])["exit_code"] == 0)
    page.goto(f"{conversation.link}/preview")
    page.get_by_label("Port").fill("3111")
    with page.context.expect_page() as opened:
        button(page, "Open").click()
    preview = opened.value

    found = json.loads(preview.locator("output").inner_text())
    origin = URL.replace("127.0.0.1", f"3111-{conversation.runtime_id.replace('-', '')}.localhost")
    assert "File not found" in found.pop("api")
    assert found == {"origin": origin, "session": None, "local": 0, "cookie": "", "opener": "refused"}
    assert preview.url == f"{origin}/"
    socket = native("POST", "/api/tickets", {"scope": "log", "conversation_id": conversation.id})["url"]
    assert [tab.evaluate(OPENS, socket) for tab in (preview, page)] == [False, True]
    preview.close()
    conversation.sh("kill $!")
