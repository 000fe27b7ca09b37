import json
import os
import signal
import subprocess
import time

import pexpect
import pytest
from sandboxes import runtime

BINARY, PATIENCE = os.environ["LIFEBOAT_BINARY"], 120
# Sets a terminal's title, clears it, and reverses the text that follows.
HOSTILE = "<b>\x1b]0;owned\x07\x1b[2J\u009b31m\u202e"


def lifeboat(*arguments, stdin=b"", code=0, **variables):
    command, environment = [BINARY, *arguments], os.environ | variables
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE, env=environment, check=False)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == code, done
    return done


def objects(*arguments, **options):
    return [json.loads(line) for line in lifeboat(arguments[0], "--json", *arguments[1:], **options).stdout.splitlines()]


def on_terminal(*arguments, **variables):
    environment = os.environ | {"TERM": "xterm-256color"} | variables
    return pexpect.spawn(
        BINARY, list(arguments), timeout=PATIENCE, encoding="utf-8", env=environment, preexec_fn=heed_signals
    )


def heed_signals():
    """Under `nohup` or in a shell's background the suite ignores these, and a terminal's programs do not."""
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)


def exit_code(terminal):
    terminal.expect(pexpect.EOF)
    deadline = time.monotonic() + PATIENCE
    while terminal.isalive():
        assert time.monotonic() < deadline, "the program closed its terminal, and did not end"
        time.sleep(0.02)
    return terminal.exitstatus


def is_harmless(text):
    return not set(text) & set("\x1b\x07\u009b\u202e")


@pytest.fixture(scope="session")
def shared():
    with runtime() as made:
        yield made["id"]


@pytest.fixture
def box(shared):
    """A runtime whose workspace is empty."""
    lifeboat("exec", "--in", shared, "find", ".", "-mindepth", "1", "-delete")
    return shared
