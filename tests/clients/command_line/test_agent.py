"""`lifeboat agent`, with a scripted model."""

import re
import signal
import subprocess

import pytest
from conftest import BINARY, HOSTILE, is_harmless, lifeboat, objects
from sandboxes import restart_server, until_exists
from scripted import KEY, Model, call, terminal, turn


@pytest.fixture
def model(monkeypatch):
    with Model() as server:
        for name, value in {"MODEL": "openai/scripted", "BASE_URL": server.url, "API_KEY": KEY}.items():
            monkeypatch.setenv(f"LLM_{name}", value)
        yield server
        server.shutdown()


def conversation(stderr):
    return re.search(r"--resume (\S+)", stderr)[1]


def test_the_events_are_printed_in_order_and_stay_text(box, model):
    create = call("file_editor", command="create", path="note", file_text="ahoy\n")
    model.script = [turn(("think", {"thought": "Plan."}), text=f"{HOSTILE}\n12:00:00 forged"), create, terminal("cat note")]
    shown = lifeboat("agent", "--in", box, "-", stdin="Greet 船.".encode()).stdout
    assert re.search(r"Greet 船.*<b>.*Plan.*note.*\$ cat note\n +ahoy.*Done\..*status: finished\n$", shown, re.DOTALL)
    assert is_harmless(shown) and "\n12:00:00 forged" not in shown


def test_a_fatal_error_is_a_failure_and_the_run_can_be_resumed(box, model):
    failed = lifeboat("agent", "--in", box, "Go.", code=1, LLM_API_KEY="sk-wrong")
    assert "error model_auth" in failed.stdout
    events = objects("agent", "--resume", conversation(failed.stderr))
    assert [event["seq"] for event in events] == list(range(events[0]["seq"], events[-1]["seq"] + 1))
    assert "error" not in [event["kind"] for event in events] and model.heard("user") == ["Go."]


def test_a_stuck_run_goes_on_with_a_message(box, model):
    model.script = [terminal("true") for _ in range(4)]
    stuck = lifeboat("agent", "--in", box, "Go.", code=3)
    assert stuck.stdout.endswith("status: stuck\n")
    assert "Done." in lifeboat("agent", "--resume", conversation(stuck.stderr), "Try another way.").stdout
    assert model.heard("user")[-1] == "Try another way."


def test_a_run_is_followed_through_a_restart_and_ctrl_c_interrupts_it(box, model):
    model.script = [terminal("touch one; until [ -e go ]; do sleep 0.05; done"), terminal("touch two; sleep 600")]
    with subprocess.Popen([BINARY, "agent", "--in", box, "Go."], stdout=-1, stderr=-1, text=True) as process:
        until_exists(box, "one")
        restart_server()
        lifeboat("exec", "--in", box, "touch", "go")
        shown = [next(line for line in process.stdout if "$ touch" in line) for _ in range(2)]
        until_exists(box, "two")
        process.send_signal(signal.SIGINT)
        stderr = process.stderr.read()
    assert process.returncode == 130 and "touch one" in shown[0] and "touch two" in shown[1]
    assert "status: paused" in lifeboat("logs", conversation(stderr)).stdout
    lifeboat("agent", "--resume", conversation(stderr))


def test_what_is_missing_or_unreadable_is_named(model):
    assert "not valid UTF-8" in lifeboat("agent", "-", stdin=b"\xff", code=1).stderr
    assert "LLM_MODEL" in lifeboat("agent", "Go.", code=1, LLM_MODEL="").stderr
    assert "empty" in lifeboat("agent", " ", code=1).stderr
    assert model.steps == []
