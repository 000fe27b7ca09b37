"""Runtimes, checkpoints, files and images, and how the command line finds its server."""

import os
import socket
import subprocess

import trees
from conftest import (
    BINARY,
    HOSTILE,
    exit_code,
    is_harmless,
    lifeboat,
    objects,
    on_terminal,
)


def test_a_runtime_is_created_listed_forked_and_removed():
    flags = ["--name", "first", "-l", "team=blue", "-l", f"note={HOSTILE}", "-e", "CREW=7", "--memory-mb", "128"]
    first = lifeboat("create", *flags).stdout.strip()
    assert "already" in lifeboat("create", "--name", "first", code=1).stderr
    lifeboat("run", "--in", "first", "echo $CREW > note")
    table = lifeboat("ls", "--label", "team=blue").stdout
    assert first[-8:] in table and "ready" in table and "<b>" in table and is_harmless(table)
    [listed] = objects("ls", "runtimes", "--label", "team=blue")
    assert (listed["id"], listed["labels"]["note"], "key" in listed) == (first, HOSTILE, False)

    checkpoint = lifeboat("checkpoint", "first").stdout.strip()
    [fork] = objects("create", "--from", checkpoint, "-l", "team=blue")
    assert lifeboat("exec", "--in", fork["id"], "cat", "note").stdout == "7\n"
    assert "no runtime" in lifeboat("rm", checkpoint, "nonesuch", code=1).stderr
    removed = lifeboat("rm", checkpoint, "--label", "team=blue").stdout.split()
    assert sorted(removed) == sorted([checkpoint, first, fork["id"]])
    assert objects("ls", "--label", "team=blue") == objects("ls", "checkpoints") == []


def test_a_folder_keeps_its_modes_links_and_holes_there_and_back_and_again(box, tmp_path):
    source = trees.make_tree(tmp_path / "source")
    for _ in range(2):
        lifeboat("cp", f"{source}/.", f"{box}:whole")
        lifeboat("cp", f"{box}:whole/.", str(tmp_path / "back"))
        assert trees.facts(tmp_path / "back") == trees.facts(source)
    lifeboat("cp", f"{box}:whole/key", str(tmp_path))
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600


def test_dockerignore_means_what_it_means_to_docker(tmp_path):
    trees.check_dockerignore(lambda context: lifeboat("build", str(context)).stdout.strip(), tmp_path)


def test_files_and_folders_are_copied_both_ways(box, tmp_path):
    source, content = tmp_path / "crew list", os.urandom(1 << 20)
    (source / "deep").mkdir(parents=True)
    (source / "deep" / HOSTILE).write_bytes(content)
    (source / "run.sh").write_text("#!/bin/sh\necho ran\n")
    (source / "run.sh").chmod(0o755)
    lifeboat("cp", str(source), f"{box}:.")
    lifeboat("cp", str(source / "run.sh"), f"{box}:bin/")
    assert lifeboat("run", "--in", box, "bin/run.sh; crew*/run.sh").stdout == "ran\nran\n"

    lifeboat("cp", f"{box}:crew list", str(tmp_path / "back"))
    assert (tmp_path / "back/deep" / HOSTILE).read_bytes() == content
    [copied] = objects("cp", f"{box}:crew list/deep/{HOSTILE}", str(tmp_path / "one"))
    assert (copied["bytes"], (tmp_path / "one").read_bytes()) == (len(content), content)
    assert is_harmless(lifeboat("cp", f"{box}:{HOSTILE}", str(tmp_path / "one"), code=1).stderr)
    assert (tmp_path / "one").read_bytes() == content

    lifeboat("run", "--in", box, "chmod 600 crew*/run.sh")
    assert "run.sh" in lifeboat("cp", "--user", "nobody", f"{box}:crew list", str(tmp_path / "denied"), code=1).stderr

    terminal = on_terminal("cp", str(tmp_path / "one"), f"{box}:one")
    terminal.expect("of 1.00 MiB")
    assert exit_code(terminal) == 0


def test_an_image_is_built_with_a_bar_and_without_what_is_ignored(tmp_path):
    label = os.environ["LIFEBOAT_TEST_LABEL"]
    recipe = f"FROM lifeboat-test/busybox\nLABEL {label}\nARG CREW\nCOPY . /app\nRUN echo $CREW > /app/crew; sleep 0.3\n"
    files = {"Dockerfile": recipe, ".dockerignore": "\ufeff*.key\r\n", "a.key": "", "note": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    terminal = on_terminal("build", str(tmp_path), "--arg", "CREW=7")
    terminal.expect(r"step \d of \d")
    assert exit_code(terminal) == 0
    image = lifeboat("build", str(tmp_path), "--arg", "CREW=7").stdout.strip()
    assert lifeboat("pull", image).stdout.strip() == image
    built = lifeboat("create", "--image", image).stdout.strip()
    assert lifeboat("run", "--in", built, "ls -1 /app; cat /app/crew").stdout == "Dockerfile\ncrew\nnote\n7\n"
    lifeboat("rm", built)

    (tmp_path / "Dockerfile").write_text(f"FROM lifeboat-test/busybox\nLABEL {label}\nRUN exit 3\n")
    assert "exit 3" in lifeboat("build", str(tmp_path), code=1).stderr


def test_a_wrong_key_or_address_is_named():
    refused = lifeboat("ls", code=1, LIFEBOAT_API_KEY="a-wrong-key").stderr
    assert "LIFEBOAT_API_KEY" in refused and "a-wrong-key" not in refused
    assert objects("ls", code=1, LIFEBOAT_API_KEY="a-wrong-key")[0]["code"] == "unauthorized"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "lifeboat serve" in lifeboat("ls", "--url", url, "--patience", "0", code=1).stderr


def test_a_projects_env_file_has_no_say(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("LIFEBOAT_PATIENCE=never\nAPP_NAME=My App\n")
    monkeypatch.chdir(tmp_path)
    assert objects("ls", "checkpoints") == []


def test_bash_completes_commands_and_flags():
    script = f"""source <('{BINARY}' completions bash)
        COMP_WORDS=(lifeboat agent --res) COMP_CWORD=2; _lifeboat lifeboat --res agent; echo "${{COMPREPLY[@]}}" """
    assert subprocess.check_output(["bash", "-c", script], text=True, timeout=60) == "--resume\n"
    assert "checkpoint" in lifeboat("completions", "zsh").stdout
