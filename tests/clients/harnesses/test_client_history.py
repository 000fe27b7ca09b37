"""The file history through the Python client."""

import uuid

import lifeboat
import pytest
from lifeboat import FileChange
from support import dockerfile, eventually, write


def saved(runtime, command):
    """Runs it, and returns the action's id once it has a step of its own."""
    action_id = runtime.run(command).check().action_id
    eventually(lambda: runtime.info().unsaved_actions == 0)
    return action_id


@pytest.fixture
def runtime(client):
    with client.create(working_dir="/workspace") as runtime:
        yield runtime


def test_steps_and_their_changes_are_named_by_action_or_by_number(runtime):
    first = saved(runtime, r"printf 'one\r\n' > note; touch gone")
    second = saved(runtime, r"printf 'two\r\n' > note; rm gone; echo é > /etc/crew")
    [step] = [step for step in runtime.history() if first in step.actions]
    assert "printf 'one" in step.actions[first]
    changed = [
        FileChange("/etc/crew", "added"),
        FileChange("/workspace/gone", "removed"),
        FileChange("/workspace/note", "modified"),
    ]
    assert runtime.changes(second) == runtime.changes(since=first) == runtime.changes(since=step.step) == changed
    assert runtime.changes(step.step) == [FileChange(f"/workspace/{name}", "added") for name in ("gone", "note")]
    assert "-one\r\n+two\r\n" in runtime.diff(second) and "crew" not in runtime.diff(second)
    assert runtime.diff(since=first, path="/etc").endswith("+++ b/crew\n@@ -0,0 +1 @@\n+é\n")
    assert len(runtime.changes(saved(runtime, "touch $(seq 1001)"))) == 1001
    info = runtime.info()
    assert info.history_bytes > 0 and info.unsaved_reason is None


def test_a_rewind_happens_once_and_can_be_undone(runtime):
    good = saved(runtime, "echo kept > note")
    saved(runtime, "rm note")
    rewound = runtime.rewind(good, idempotency_key=runtime.id)
    assert [recovery.method for recovery in runtime.run("grep kept note && touch since").check().recoveries] == ["rewind"]
    assert runtime.rewind(good, idempotency_key=runtime.id) == rewound
    assert runtime.run("ls").output.split() == ["note", "since"]
    assert [step.rewound_to for step in runtime.history() if step.rewound_to] == [rewound.step]
    runtime.rewind(rewound.previous_step)
    assert runtime.run("ls").output == ""
    for point, code in (10**6, "no_such_step"), (str(uuid.uuid4()), "not_found"), ("last", "invalid_request"):
        with pytest.raises(lifeboat.LifeboatError) as refused:
            runtime.rewind(point)
        assert refused.value.code == code


@pytest.mark.anyio
async def test_a_fork_starts_from_a_step_or_the_present_and_outlives_its_parent(runtime):
    first = saved(runtime, "echo one > /etc/crew")
    runtime.run("echo two > /etc/crew").check()
    async with lifeboat.AsyncClient() as client:
        parent = await client.get(runtime.id)
        async with await parent.fork(first, labels={"try": "1"}) as early, await parent.fork() as late:
            await parent.delete()
            assert [await fork.read_file("/etc/crew") for fork in (early, late)] == [b"one\n", b"two\n"]
            assert (await early.info()).labels == {"try": "1"}


def test_a_checkpoint_is_found_by_its_label_and_ends_with_its_lifetime(client, runtime):
    label = f"of={runtime.id}"
    lasting = runtime.checkpoint(labels={"of": runtime.id}, ttl_seconds=3600)
    runtime.checkpoint(labels={"of": runtime.id}, ttl_seconds=1)
    eventually(lambda: len(client.checkpoints(label)) == 1)
    [found] = client.checkpoints(label)
    assert (found.id, found.runtime_id, found.labels) == (lasting, runtime.id, {"of": runtime.id})
    assert found.expires_at > found.created_at
    client.delete_checkpoint(lasting)


def test_a_migration_lays_the_files_over_another_image(client, tmp_path):
    write(tmp_path, {"Dockerfile": dockerfile("COPY theirs /etc/theirs"), "theirs": "the image's\n"})
    image = client.build(tmp_path)
    with client.create(keep_working_dir=False) as runtime:
        runtime.write_file("/etc/ours", "the runtime's\n")
        assert runtime.migrate(image=image).image == image
        assert runtime.run("cat /etc/theirs /etc/ours").output == "the image's\nthe runtime's\n"
