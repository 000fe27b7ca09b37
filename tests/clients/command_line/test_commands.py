"""`run`, `exec`, `shell` and `attach`."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import (
    BINARY,
    HOSTILE,
    exit_code,
    is_harmless,
    lifeboat,
    objects,
    on_terminal,
)
from sandboxes import kill, killed_during, restart_server, until_exists

AWAIT_GO = "until [ -e go ]; do sleep 0.05; done"


def test_a_shell_keeps_its_state_and_its_exit_code_is_passed_on(box):
    assert lifeboat("run", "--in", box, "crew=7; echo ahoy; (exit 42)", code=42).stdout == "ahoy\n"
    assert lifeboat("run", "--in", box[:30], "printf $crew").stdout == "7"
    assert lifeboat("run", "--in", box, "printf", "%s|", "a b", "$crew", "it's", "-n").stdout == "a b|$crew|it's|-n|"
    assert lifeboat("run", "--in", box, "-", stdin=b"\xef\xbb\xbfecho one\r\necho two\r\n").stdout == "one\ntwo\n"
    [answer] = objects("run", "--in", box, "echo hi; false", code=1)
    assert (answer["status"], answer["output"]) == ("completed", "hi\n")
    assert "timeout" in lifeboat("run", "--in", box, "--timeout", "0.2", "sleep 600", code=124).stderr


def test_with_no_sandbox_named_the_default_one_is_used():
    lifeboat("run", "echo kept > note")
    assert lifeboat("exec", "cat", "note").stdout == "kept\n"
    assert "$ echo kept > note" in lifeboat("logs").stdout


def test_output_comes_as_it_is_printed_and_a_flood_comes_whole(box):
    command = f"echo early; {AWAIT_GO}; seq 300000"
    with subprocess.Popen([BINARY, "run", "--in", box, command], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "early\n"
        lifeboat("exec", "--in", box, "touch", "go")
        assert process.stdout.read() == "".join(f"{number}\n" for number in range(1, 300001))
    assert process.returncode == 0


def test_a_prompt_is_answered_from_stdin_and_bad_bytes_get_a_message(box):
    assert lifeboat("run", "--in", box, "tr a-z A-Z", stdin="ahoy 船\n".encode()).stdout == "AHOY 船\n"
    for command in ["cat", "-"]:
        assert "not valid UTF-8" in lifeboat("run", "--in", box, command, stdin=b"\xff\n", code=125).stderr
    for untypable in [b"x" * 5000 + b"\n", b"kept\x15\n"]:
        assert "exec --stdin" in lifeboat("run", "--in", box, "cat", stdin=untypable, code=125).stderr
    assert lifeboat("run", "--in", box, "echo free").stdout == "free\n"


def test_exec_keeps_streams_apart_and_takes_any_bytes(box):
    script = "od -An -tx1; echo $CREW >&2; exit 3"
    done = lifeboat("exec", "--in", box, "--stdin", "-e", "CREW=7", "sh", "-c", script, stdin=b"\xff\0", code=3)
    assert (done.stdout, done.stderr) == (" ff 00\n", "7\n")
    binary = subprocess.check_output([BINARY, "exec", "--in", box, "printf", r"\037\213\377\000\200"])
    assert binary == b"\x1f\x8b\xff\x00\x80"
    assert "no-such-program" in lifeboat("exec", "--in", box, "no-such-program", code=125).stderr


def test_output_cannot_steer_the_terminal(box):
    for verb in ["run", "exec"]:
        terminal = on_terminal(verb, "--in", box, "printf", "%s", HOSTILE)
        assert exit_code(terminal) == 0
        assert "<b>" in terminal.before and is_harmless(terminal.before)
    assert is_harmless(lifeboat("logs", box).stdout + lifeboat("logs", "--json", box).stdout)


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_ctrl_c_stops_the_command(box, verb):
    with subprocess.Popen([BINARY, verb, "--in", box, "sh", "-c", "touch begun; exec sleep 613"]) as process:
        until_exists(box, "begun")
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert lifeboat("run", "--in", box, "pgrep -fx 'sleep 613'", code=1).stdout == ""


def test_a_killed_container_is_told_and_nothing_runs_twice(box):
    command = "echo before; echo run >> runs; sleep 600"
    done = killed_during(box, "runs", lambda: lifeboat("run", "--in", box, command, code=125))
    assert done.stdout == "before\n" and "retry 1 of 3" in done.stderr
    assert lifeboat("run", "--in", box, "cat runs").stdout == "run\n"
    assert "recovery: killed, so restart, retry 1 of 3" in lifeboat("logs", box).stdout


def test_a_command_and_a_followed_log_outlive_the_server(box):
    seen = objects("logs", box)[-1]["seq"]
    follow = [BINARY, "logs", "--follow", "--after", str(seen), box]
    run = [BINARY, "run", "--in", box, f"echo before; echo run >> runs; {AWAIT_GO}; cat runs"]
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as log:
        with subprocess.Popen(run, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "before\n"
            restart_server()
            lifeboat("exec", "--in", box, "touch", "go")
            assert process.stdout.read() == "run\n"
        lines = [log.stdout.readline().strip() for _ in range(3)]
        log.terminate()
    assert (process.returncode, lines[0][9:22], lines[1:]) == (0, "$ echo before", ["before", "run"])


def test_the_shell_is_a_real_terminal_and_comes_back_after_a_kill(box):
    terminal = on_terminal("shell", box)
    terminal.sendline("echo kept > note; stty size")
    terminal.expect("24 80")
    terminal.setwinsize(40, 132)
    terminal.sendline("until [ $(stty size | tr ' ' x) = 40x132 ]; do sleep 0.05; done; echo resized-$((6 * 7))")
    terminal.expect("resized-42")
    kill(box)
    terminal.expect("opening another")
    terminal.expect("# ")
    terminal.sendline("cat note; exit 9")
    terminal.expect("kept")
    assert exit_code(terminal) == 9

    piped = lifeboat("shell", box, stdin=b"echo piped-$((6 * 7)); (exit 4)", code=4).stdout
    assert "piped-42\n" in piped and is_harmless(piped)


def test_a_watched_cli_is_retried_in_the_foreground(box):
    lifeboat("cp", str(Path(__file__).parents[2] / "fixtures/limited_cli.py"), f"{box}:")
    terminal = on_terminal("run", "--in", box, "--watch", "python3 limited_cli.py 1 1; exit 5")
    terminal.expect("API Error: 429")
    terminal.expect("retry 1 of 3 at ")
    terminal.expect("All done.")
    assert exit_code(terminal) == 5
    assert lifeboat("exec", "--in", box, "cat", "typed").stdout == "retry\n"


def test_a_watched_command_outlives_its_terminal_and_the_server(box):
    first = on_terminal("run", "--in", box, "--watch", "read -p 'Name? ' name; echo hello $name")
    first.expect("Name\\? ")
    os.kill(first.pid, signal.SIGHUP)
    assert (exit_code(first), first.signalstatus) == (None, signal.SIGHUP)
    second = on_terminal("attach", box)
    second.expect("Name\\?")
    restart_server()
    second.expect("Name\\?")
    second.sendline("Ishmael")
    second.expect("hello Ishmael")
    assert exit_code(second) == 0
    assert "nothing was started" in lifeboat("attach", box, "--shell", "other", code=125).stderr
