"""Remakes docs/console.png from a running server, with a scripted model whose commands really run.

    LIFEBOAT_URL=… LIFEBOAT_API_KEY=… PYTHONPATH=tests/clients \\
        "$(tests/venv tests/clients/console/requirements.txt)/bin/python" tests/clients/console/screenshot.py

The server's image needs python3. The fonts are Debian's fonts-inter and fonts-jetbrains-mono.
"""

from pathlib import Path

from model import Model, call, terminal
from playwright.sync_api import expect, sync_playwright
from sandboxes import kill, native, until_exists
from support import PATIENCE, Conversation, launch, signed_in

PICTURE = Path(__file__).parents[3] / "docs/console.png"
PROJECT = {
    "retry.py": "def delay(attempt):\n    return 0.25 * 2**attempt\n",
    "check.py": """\
import pathlib, time
from retry import delay

assert max(map(delay, range(20))) <= 10
started, cases = time.monotonic(), []
again = pathlib.Path("/tmp/checking").exists()
while time.monotonic() < started + (4 if again else 600):
    cases.append([delay(n) for n in range(64)])
    time.sleep(0.0003)
    if time.monotonic() > started + 9:
        pathlib.Path("/tmp/checking").touch()
print("All checks passed")
""",
}


def stage(model):
    """An agent mends a file, loses its container while it checks the change, and finishes."""
    runtime = {"labels": {"team": "payments", "repo": "billing-api"}, "memory_mb": 512}
    conversation = Conversation("Cap the retry delay", agent=model.agent(), runtime=runtime)
    of_runtime = f"/api/runtimes/{conversation.runtime_id}"
    for path, content in PROJECT.items():
        native("POST", f"{of_runtime}/actions", {"kind": "write", "path": path, "content": content})
    directory = native("GET", of_runtime)["working_dir"]
    change = {"old_str": "0.25 * 2**attempt", "new_str": "min(0.25 * 2**attempt, 10)"}
    model.play(
        call("file_editor", command="str_replace", path=f"{directory}/retry.py", **change),
        terminal("python3 check.py"),
        terminal("python3 check.py", "The sandbox restarted and my edit is still there. I will run the checks again."),
        call("finish", message="`delay` now stops growing at 10 seconds, and the checks pass."),
    )
    conversation.tell("Retries wait for hours after a long outage. Cap the delay at 10 seconds.")
    until_exists(conversation.runtime_id, "/tmp/checking")
    kill(conversation.runtime_id)
    conversation.reaches("finished")
    return conversation


def main():
    with Model() as model, sync_playwright() as playwright:
        conversation = stage(model)
        try:
            page = signed_in(launch(playwright).new_page(viewport={"width": 1280, "height": 896}, locale="en-GB"))
            page.goto(conversation.link)
            expect(page.get_by_text("The agent finished")).to_be_visible(timeout=PATIENCE * 1000)
            expect(page.locator(".plot-mark")).to_have_count(2, timeout=PATIENCE * 1000)
            page.screenshot(path=PICTURE)
        finally:
            conversation.delete()


if __name__ == "__main__":
    main()
