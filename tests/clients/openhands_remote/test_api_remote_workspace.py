"""The Remote Runtime API, through the OpenHands SDK's `APIRemoteWorkspace` with its default settings."""

import sandboxes
from manual import run_python
from openhands.workspace import APIRemoteWorkspace


def workspace(session):
    return APIRemoteWorkspace(
        runtime_api_url=sandboxes.URL,
        runtime_api_key=sandboxes.KEY,
        server_image="lifeboat-test/debian",
        session_id=session,
    )


def test_each_session_has_a_sandbox_that_outlives_a_pause_and_a_kill():
    with workspace("one") as one, workspace("two") as two:
        assert one.execute_command("echo mine >note").exit_code == 0
        assert two.execute_command("ls").stdout == ""
        one.pause()
        one.resume()
        sandboxes.kill(sandboxes.native("GET", "/sessions/one")["runtime_id"])
        assert one.execute_command("cat note").stdout.endswith("mine\n")
    assert sandboxes.native("GET", "/list") == {"total": 0, "runtimes": []}


def test_the_manuals_example_works():
    with run_python("openhands-v0.md")["workspace"] as made:
        assert made.execute_command("echo ahoy").stdout == "ahoy\n"
