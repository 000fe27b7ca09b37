"""The file history: its steps and patches, rewinds, forks and checkpoints."""

import subprocess

import pytest
from conftest import HOSTILE, exit_code, is_harmless, lifeboat, objects, on_terminal
from sandboxes import native, runtime
from scripted import until


@pytest.fixture
def own():
    with runtime(working_dir="/workspace") as made:
        yield made["id"]


def saved(sandbox, script):
    """Runs it, and returns the number of its step."""
    [observation] = objects("exec", "--in", sandbox, "bash", "-ec", script)
    follows = lambda step: any(action["action_id"] == observation["action_id"] for action in step["actions"])
    [step] = filter(follows, objects("history", sandbox))
    return str(step["step"])


def note(sandbox):
    return lifeboat("exec", "--in", sandbox, "cat", "note").stdout


def tree(folder):
    def described(path):
        return path.readlink() if path.is_symlink() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))

    return {str(path.relative_to(folder)): described(path) for path in folder.rglob("*") if not path.is_dir()}


def test_a_patch_turns_the_old_tree_into_the_new(own, tmp_path):
    before = r"""mkdir deep; seq 20 > deep/numbers; printf 'a\r\nb\r\n' > dos; echo x > gone; echo true > script
        printf 'no end' > 'crew list'; echo file > link; printf '\0' | tee data > junk"""
    after = rf"""sed -i s/10/ten/ deep/numbers; printf 'a\r\nc\r\n' > dos; rm gone; chmod +x script; touch empty
        printf ', still' >> 'crew list'; ln -sf dos link; echo '{HOSTILE}' > '船{HOSTILE}'; echo 1 > /etc/crew
        head -c 999 /bin/sh >> data; rm junk; printf 'caf\351' > latin; printf '50\r100\r' > progress"""
    old = saved(own, before)
    lifeboat("cp", f"{own}:.", str(tmp_path / "old"))
    new = saved(own, after)
    lifeboat("cp", f"{own}:.", str(tmp_path / "new"))
    saved(own, "mkdir .git; echo 'git refuses this path' > .git/HEAD")

    patch = lifeboat("diff", own, "--step", new).stdout
    assert patch == lifeboat("diff", own, "--since", old).stdout
    for flags in ["--check"], []:
        subprocess.run(["git", "apply", *flags], input=patch.encode(), cwd=tmp_path / "old", check=True)
    assert tree(tmp_path / "old") == tree(tmp_path / "new")
    assert "+++ b/crew\n" in lifeboat("diff", own, "--step", new, "--path", "/etc").stdout

    names = lifeboat("diff", own, "--step", new, "--names").stdout
    assert {"A /etc/crew", "M /workspace/dos", "D /workspace/gone"} < set(names.splitlines()) and is_harmless(names)
    assert {"path": f"/workspace/船{HOSTILE}", "change": "added"} in objects("diff", own, "--step", new)
    terminal = on_terminal("diff", own)
    assert exit_code(terminal) == 0
    assert "owned" in terminal.before and "\x1b]" not in terminal.before
    assert "(not text)" in terminal.before and "literal" not in terminal.before


def test_a_rewind_names_the_command_that_undoes_it(own):
    first = saved(own, f"echo one > note # {HOSTILE}")
    saved(own, "echo two > note")
    undo = lifeboat("rewind", own, first).stdout.split("`")[1].split()
    assert note(own) == "one\n"
    table = lifeboat("history", own).stdout
    assert table.split()[:3] == ["STEP", "TIME", "AFTER"] and is_harmless(table)
    story = ["echo one", "echo two", f"a rewind to step {first}"]
    assert sorted(story, key=table.index) == story
    lifeboat(*undo[1:])
    assert note(own) == "two\n"

    assert "the nearest is step" in lifeboat("rewind", own, "1000000", code=1).stderr
    assert "a step's number" in lifeboat("rewind", own, "last", code=2).stderr
    assert "needs a conversation" in lifeboat("rewind", own, "--seq", "1", code=1).stderr


def test_a_conversation_on_a_shared_runtime_must_say_whether_the_files_go_back(own):
    conversation, other = (native("POST", "/api/conversations", {"runtime_id": own})["id"] for _ in range(2))
    saved(conversation, "echo one > note")
    seq = str(objects("logs", conversation)[-1]["seq"])
    saved(conversation, "echo two > note")
    assert "others use" in lifeboat("rewind", conversation, "--seq", seq, code=1).stderr
    assert "the files stayed" in lifeboat("rewind", conversation, "--seq", seq, "--files", "false").stdout
    assert note(other) == "two\n"
    lifeboat("rewind", conversation, "--seq", seq, "--files", "true")
    assert note(other) == "one\n"
    assert f"rewound to event {seq}" in lifeboat("logs", conversation).stdout
    lifeboat("rm", conversation, other)


def test_a_fork_starts_from_a_step_an_action_or_the_present(own):
    first = saved(own, "echo one > note")
    saved(own, "echo two > note")
    action_id = objects("history", own)[-1]["actions"][0]["action_id"]
    saved(own, "echo three > note")
    for at, expected in (["--at", first], "one\n"), (["--at", action_id], "two\n"), ([], "three\n"):
        fork = lifeboat("create", "--from", own, *at).stdout.strip()
        assert note(fork) == expected
        lifeboat("rm", fork)
    assert "--from" in lifeboat("create", "--at", first, code=2).stderr


def test_a_checkpoint_has_labels_and_a_lifetime(own):
    label = f"of={own}"
    [lasting] = objects("checkpoint", own, "--label", label, "--ttl-seconds", "3600")
    assert lasting["labels"] == {"of": own} and lasting["expires_at"] > lasting["created_at"]
    lifeboat("checkpoint", own, "--label", label, "--ttl-seconds", "1")
    until(lambda: [found["id"] for found in objects("ls", "checkpoints", "--label", label)] == [lasting["id"]])
    assert label in lifeboat("ls", "checkpoints").stdout
    assert "only one step" in lifeboat("create", "--from", lasting["id"], "--at", "1", code=1).stderr
    lifeboat("rm", lasting["id"])
