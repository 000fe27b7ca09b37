import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import lifeboat
import pytest
import trees
from support import REPOSITORY, eventually, examples, own_server, run, write


@pytest.fixture(scope="module")
def runtime(client):
    with client.create() as runtime:
        yield runtime


def test_a_command_runs_once_through_a_restart_of_the_server(tmp_path):
    with (
        own_server(tmp_path, "local") as server,
        lifeboat.Client(server.url, server.key) as client,
        client.create(working_dir=str(tmp_path)) as runtime,
        ThreadPoolExecutor() as threads,
    ):
        command = threads.submit(runtime.run, "echo ran >> runs; until test -e go; do sleep 0.05; done; cat runs")
        eventually((tmp_path / "runs").exists)
        server.kill()
        upload = threads.submit(runtime.write_file, "go", "")
        server.start()
        upload.result()
        assert command.result().check().output == "ran\n"


def test_a_transfer_is_sent_again_when_the_container_dies(runtime):
    content = os.urandom(32 << 20)
    with ThreadPoolExecutor() as threads:
        killed = threads.submit(run, "docker", "kill", runtime.info().container_id)
        while True:
            runtime.write_file("large", content)
            assert runtime.read_file("large") == content
            if killed.done():
                break
    assert [recovery.cause for recovery in runtime.run("rm large").check().recoveries] == ["killed"]


@pytest.mark.anyio
async def test_a_cancelled_call_takes_its_command_or_its_runtime_with_it(runtime, label):
    async with lifeboat.AsyncClient() as client:
        same = await client.get(runtime.id)
        command = asyncio.create_task(same.exec(["sh", "-c", "echo $$ > pid; exec sleep 600"]))
        await same.run("until test -s pid; do sleep 0.05; done")
        command.cancel()
        await asyncio.wait([command])
        assert (await same.run("kill -0 $(cat pid)")).exit_code == 1

        creation = asyncio.create_task(client.create(labels=dict([label.split("=")])))
        async with asyncio.timeout(120):
            while not await client.runtimes(label):
                pass
        creation.cancel()
        await asyncio.wait([creation])
        if not creation.cancelled():
            await creation.result().delete()


def test_folders_go_both_ways_with_their_modes_and_no_link_leads_out(runtime, tmp_path):
    write(tmp_path / "up", {"bin/hail": "#!/bin/sh\necho ahoy", "a b&c=d": "é"})
    (tmp_path / "up/bin/hail").chmod(0o755)
    runtime.upload(tmp_path / "up", "tree")
    runtime.upload(tmp_path / "up/bin/hail", "hail")
    assert runtime.run("tree/bin/hail; ./hail").output == "ahoy\nahoy\n"
    runtime.download_dir("tree", tmp_path / "down")
    runtime.download_file("tree/a b&c=d", tmp_path / "new/one")
    assert (tmp_path / "down/a b&c=d").read_text() == (tmp_path / "new/one").read_text() == "é"
    with pytest.raises(FileNotFoundError):
        runtime.download_file("missing", tmp_path / "new/one")
    assert (tmp_path / "new/one").read_text() == "é"


def test_a_folder_keeps_its_modes_links_and_holes_there_and_back_and_again(runtime, tmp_path):
    source = trees.make_tree(tmp_path / "source")
    for _ in range(2):
        runtime.upload(source, "whole")
        runtime.download_dir("whole", tmp_path / "back")
        assert trees.facts(tmp_path / "back") == trees.facts(source)
    runtime.download_file("whole/key", tmp_path / "key")
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600


def test_nothing_is_written_through_a_link_that_an_earlier_download_left(runtime, tmp_path):
    runtime.run("mkdir first second second/way; ln -s .. first/way; touch second/way/escaped").check()
    for folder in "first", "second":
        runtime.download_dir(folder, tmp_path / "down")
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("escaped")] == ["down/way/escaped"]


def test_dockerignore_means_what_it_means_to_docker(client, tmp_path):
    trees.check_dockerignore(client.build, tmp_path / "ours")
    trees.check_dockerignore(lambda context: trees.docker("build", "--quiet", context), tmp_path / "dockers")


def test_mistakes_name_their_cause(client, runtime, monkeypatch):
    with pytest.raises(lifeboat.LifeboatError, match="memory_mb") as refused:
        client.create(memory_mb=1)
    assert refused.value.code == "invalid_request"
    with pytest.raises(lifeboat.LifeboatError, match="exit code 3: why"):
        runtime.exec(["sh", "-c", "cat >&2; exit 3"], stdin="why").check()
    with pytest.raises(lifeboat.LifeboatError, match="key is wrong"):
        lifeboat.Client(api_key="wrong").runtimes()
    with pytest.raises(lifeboat.Unreachable, match="127.0.0.1:1"):
        lifeboat.Client("http://127.0.0.1:1", patience=0.1).runtimes()
    monkeypatch.delenv("LIFEBOAT_API_KEY")
    with pytest.raises(ValueError, match="LIFEBOAT_API_KEY"):
        lifeboat.Client()


def test_the_blocking_client_has_every_method_of_the_other():
    for blocking, awaited in (lifeboat.Client, lifeboat.AsyncClient), (lifeboat.Runtime, lifeboat.AsyncRuntime):
        assert {name for name in vars(awaited) if not name.startswith("_")} <= set(vars(blocking))


@pytest.mark.parametrize("page", ["python-client.md", "images-and-forks.md", "compose.md", "processes.md"])
def test_the_manuals_examples_work(page, as_user, tmp_path):
    write(tmp_path, {"task/Dockerfile": examples("images-and-forks.md", "dockerfile")[0]})
    as_user("python", "-c", "\n".join(examples(page, "python")))


def test_the_example_fixes_a_repository_through_a_kill(as_user):
    printed = as_user("python", REPOSITORY / "examples/fix_a_failing_test.py")
    story = ["FAILED", "The sandbox was killed", "\nOK", "+    return (ordered[middle - 1]"]
    assert sorted(story, key=printed.index) == story
