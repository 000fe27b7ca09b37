import json
import os
import subprocess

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
    return pexpect.spawn(BINARY, list(arguments), timeout=PATIENCE, encoding="utf-8", env=environment)


def exit_code(terminal):
    terminal.expect(pexpect.EOF)
    return terminal.wait()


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
