"""Processes by their pids, watches, interpreters by name, and deadlines."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import lifeboat
import pytest
from support import eventually, own_server, run


@pytest.fixture(scope="module")
def runtime(client):
    with client.create() as runtime:
        yield runtime


def printed(process, stream="stdout"):
    return b"".join(piece.data for piece in process.output() if piece.stream == stream)


def test_a_process_is_fed_followed_and_found_again(runtime):
    content = bytes(range(256)) * 8000
    process = runtime.start(["sh", "-c", "tee copy; sha256sum <copy >&2; exit 3"], stdin=True)
    with ThreadPoolExecutor() as threads:
        pieces = threads.submit(lambda: list(process.output()))
        assert runtime.process(process.pid).send(content).status == "running"
        assert [each["pid"] for each in runtime.act("process_list").raw["processes"]] == [process.pid]
        runtime.act("process_input", pid=process.pid, close=True)
    streams = [b"".join(piece.data for piece in pieces.result() if piece.stream == name) for name in ["stdout", "stderr"]]
    assert streams == [content, f"{hashlib.sha256(content).hexdigest()}  -\n".encode()]
    assert process.wait().exit_code == 3
    with pytest.raises(lifeboat.LifeboatError, match="kept only from offset"):
        printed(process)


def test_a_terminal_is_resized_and_a_signal_ends_its_process(runtime):
    process = runtime.start(["sh", "-c", "read _; stty size; sleep 1000"], terminal={"cols": 10, "rows": 5})
    process.resize({"cols": 91, "rows": 17})
    process.send("\n")
    screen, pieces = b"", process.output()
    while b"17 91\r\n" not in screen:
        screen += next(pieces).data
    assert process.wait(timeout=0).status == "running"
    process.signal(15)
    assert process.wait().exit_code == 143


def test_output_goes_on_at_its_offset_through_a_restart_of_the_server(tmp_path):
    with (
        own_server(tmp_path, "local") as server,
        lifeboat.Client(server.url, server.key) as client,
        client.create(working_dir=str(tmp_path)) as runtime,
    ):
        pieces = runtime.start(["sh", "-c", "echo one; until test -e go; do sleep 0.05; done; echo two"]).output()
        assert next(pieces).data == b"one\n"
        server.kill()
        (tmp_path / "go").touch()
        server.start()
        assert list(pieces) == [lifeboat.Output("stdout", b"two\n")]


def test_a_kill_ends_processes_and_watches_with_an_error_and_gives_no_pid_out_again(client):
    with client.create() as runtime, runtime.watch(".") as events:
        lost = runtime.start(["sleep", "1000"])
        run("docker", "kill", runtime.info().container_id)
        with pytest.raises(lifeboat.LifeboatError):
            list(events)
        with pytest.raises(lifeboat.LifeboatError, match="ended with its container"):
            printed(lost)
        assert lost.pid not in [runtime.start(["true"]).pid for _ in range(20)]


def test_a_watch_follows_new_folders(runtime):
    runtime.run("mkdir watched")
    with runtime.watch("watched", recursive=True) as events:
        runtime.run("mkdir watched/deck")
        assert next(events) == lifeboat.FileEvent("created", "deck", "/workspace/watched/deck")
        runtime.run("cd watched/deck; echo a >log; mv log book; rm book; cd ../..")
        seen = [(event.change, event.name[5:]) for event in islice(events, 4)]
        assert seen == [("created", "log"), ("written", "log"), ("moved_away", "log"), ("created", "book")]
    with pytest.raises(lifeboat.LifeboatError) as refused, runtime.watch("absent"):
        pass
    assert refused.value.code == "file_not_found"


def test_interpreters_work_side_by_side_each_with_its_own_variables(runtime):
    with ThreadPoolExecutor() as threads:
        waits = threads.submit(runtime.python, "import os, time\nwhile not os.path.exists('other'): time.sleep(0.02)")
        runtime.python("mine = open('other', 'w')", interpreter="other").check()
        waits.result().check()
    assert [runtime.python("mine", interpreter=name).exit_code for name in [None, "other"]] == [1, 0]
    runtime.act("close_interpreter", interpreter="other").check()
    assert runtime.python("mine", interpreter="other").exit_code == 1


def test_a_deadline_moves_and_stops_or_deletes_a_runtime_that_is_in_use(client, label):
    runtime = client.create(labels=dict([label.split("=")]), deadline={"seconds": 1000})
    assert runtime.info().deadline["then"] == "delete"
    runtime.set_deadline(None)
    assert runtime.info().deadline is None
    runtime.start(["sleep", "1000"])
    runtime.set_deadline(0.1, "stop")
    eventually(lambda: runtime.info().status == "stopped" and not runtime.info().deadline)
    assert "sleep 1000" in runtime.run("true").notice
    runtime.set_deadline(0.1)
    eventually(lambda: not client.runtimes(label))
