"""What every release of the SDK can do. The older one runs this file too."""

import asyncio
import os
import uuid

import httpx
import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    FilesystemEventType,
    FileType,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)
from e2b_support import kill_container, killed_during
from scripted import until


def test_a_command_has_its_streams_user_folder_and_variables(shared):
    ran = shared.commands.run("echo $(id -un) $PWD $PORT_OF_CALL; printf '\\e[1mé\\r' >&2")
    assert (ran.stdout, ran.stderr) == ("user /home/user Brest\n", "\x1b[1mé\r")
    with pytest.raises(CommandExitException) as failed:
        shared.commands.run("echo $USER $PWD $PORT_OF_CALL; exit 9", user="root", cwd="/srv", envs={"PORT_OF_CALL": "Cork"})
    assert (failed.value.exit_code, failed.value.stdout) == (9, "root /srv Cork\n")
    with pytest.raises(InvalidArgumentException, match="/absent"):
        shared.commands.run("true", cwd="/absent")
    with pytest.raises(AuthenticationException, match="stowaway"):
        shared.commands.run("true", user="stowaway")
    assert shared.commands.run("seq 500000").stdout.split() == [str(number) for number in range(1, 500001)]


def test_a_command_is_left_found_again_fed_and_ended(shared):
    started = shared.commands.run("read -r word; echo $word$word", background=True, stdin=True, timeout=0)
    started.disconnect()
    assert started.pid in [process.pid for process in shared.commands.list()]
    again = shared.commands.connect(started.pid)
    shared.commands.send_stdin(started.pid, "ho\n")
    assert again.wait().stdout == "hoho\n"

    sleeper = shared.commands.run("sleep 1000", background=True)
    assert [shared.commands.kill(sleeper.pid), shared.commands.kill(4_000_000)] == [True, False]
    with pytest.raises(CommandExitException):
        sleeper.wait()
    with pytest.raises(TimeoutException):
        shared.commands.run("sleep 1001", timeout=1)
    until(lambda: shared.commands.list() == [])


def test_a_terminal_follows_its_size(shared):
    terminal, screen = shared.pty.create(PtySize(rows=10, cols=50)), bytearray()
    shared.pty.resize(terminal.pid, PtySize(rows=33, cols=99))
    shared.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=screen.extend)
    assert b"33 99\r\n" in screen


def test_files_pass_whole_and_are_their_users(shared):
    content = os.urandom(3 << 20)
    assert shared.files.write("hold/a b&c.bin", content).path == "/home/user/hold/a b&c.bin"
    assert shared.files.read("/home/user/hold/a b&c.bin", format="bytes") == content
    shared.files.write_files([{"path": f"/etc/hold/{name}", "data": name} for name in ["one", "two"]])
    assert shared.commands.run("stat -c %U /etc/hold/*; cat /etc/hold/*").stdout == "user\nuser\nonetwo"
    shared.files.rename("/etc/hold/one", "hold/deep/one")
    listed = [(entry.name, entry.type) for entry in shared.files.list("hold", depth=2)]
    assert listed == [("a b&c.bin", FileType.FILE), ("deep", FileType.DIR), ("one", FileType.FILE)]
    shared.files.remove("hold")
    with pytest.raises(NotFoundException):
        shared.files.read("hold/deep/one")


def test_a_signed_url_opens_one_file_one_way(shared):
    upload, download = shared.upload_url("signed"), shared.download_url("signed")
    httpx.post(upload, files={"file": b"cargo"}, timeout=60).raise_for_status()
    assert httpx.get(download, timeout=60).content == b"cargo"
    for forged in [upload, download.replace("signed", "/etc/shadow"), shared.download_url("signed", None, -10)]:
        assert httpx.get(forged, timeout=60).status_code == 401


def test_changes_are_polled_for_and_streamed(shared):
    shared.files.make_dir("watched/below")
    watch, seen = shared.files.watch_dir("watched", recursive=True), []
    shared.files.write("watched/below/log", "")
    until(lambda: seen.extend(watch.get_new_events()) or FilesystemEventType.WRITE in [event.type for event in seen])
    assert {event.name for event in seen} == {"below/log"}
    watch.stop()

    async def removal():
        events, same = asyncio.Queue(), await AsyncSandbox.connect(shared.sandbox_id)
        watch = await same.files.watch_dir("watched/below", events.put_nowait)
        await same.files.remove("watched/below/log")
        event = await asyncio.wait_for(events.get(), 120)
        await watch.stop()
        return event.name, event.type

    assert asyncio.run(removal()) == ("log", FilesystemEventType.REMOVE)


def test_a_sandbox_is_found_paused_resumed_and_ended_by_its_timeout(own):
    metadata = {"voyage": f"a&b=c é {uuid.uuid4()}"}
    sandbox = own(Sandbox.create(metadata=metadata))
    sandbox.commands.run("echo kept >/opt/log", user="root")
    sandbox.commands.run("sleep 1000", background=True).disconnect()
    sandbox.pause()
    [found] = Sandbox.list(SandboxQuery(metadata=metadata)).next_items()
    assert (found.sandbox_id, found.state, sandbox.is_running()) == (sandbox.sandbox_id, SandboxState.PAUSED, False)

    ran = Sandbox.connect(sandbox.sandbox_id).commands.run("cat /opt/log")
    assert ran.stdout == "kept\n"
    assert "Running processes were lost" in ran.stderr and "sleep 1000" in ran.stderr
    sandbox.set_timeout(1)
    until(lambda: not Sandbox.list(SandboxQuery(metadata=metadata)).next_items())
    assert sandbox.kill() is False


def test_a_kill_cuts_one_command_off_and_the_next_is_told(own):
    sandbox = own(Sandbox.create())
    with pytest.raises(Exception, match="cut the command off") as cut:
        killed_during(sandbox, "/home/user/runs", lambda: sandbox.commands.run("echo ran >>runs; sleep 1000"))
    assert not isinstance(cut.value, CommandExitException)
    assert sandbox.commands.run("cat runs").stdout == "ran\n"

    kill_container(sandbox)
    assert sandbox.files.read("runs") == "ran\n"
    assert "The sandbox was killed" in sandbox.commands.run("true").stderr
    assert sandbox.commands.run("true").stderr == ""
