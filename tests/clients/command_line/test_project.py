"""A project goes in with `agent --project`, and the work comes home with `diff` and `apply`."""

import os
import re
import subprocess

import pytest
from conftest import lifeboat, objects
from scripted import KEY, Model, terminal

LINES = "".join(f"{number}\n" for number in range(1, 21))


def git(*arguments, **options):
    who = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    subprocess.run(["git", *who, *arguments], check=True, capture_output=True, **options)


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "a project"
    (folder / "src").mkdir(parents=True)
    files = {"src/count": LINES, "both": "a\n", "gone": "x", "edited": "x", ".gitignore": ".env\n*.o\n{run,link}\n", ".env": "KEY=1"}
    for name, text in (files | {"AGENTS.md": "Mind the gap."}).items():
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return folder


@pytest.fixture
def work(monkeypatch):
    """Has an agent run a command, and gives the id that it shows."""
    made = set()

    def work(command, *flags):
        model.script.append(terminal(command))
        shown = lifeboat("agent", *flags, "--input-price", "1000", "--output-price", "1000", "Go.").stderr
        assert "it has cost $" in shown
        made.add(short := re.search(r"lifeboat diff (\w{8})`", shown)[1])
        return short

    with Model() as model:
        for name, value in {"MODEL": "openai/scripted", "BASE_URL": model.url, "API_KEY": KEY}.items():
            monkeypatch.setenv(f"LLM_{name}", value)
        work.model = model
        yield work
        model.shutdown()
    lifeboat("rm", *made)


def outcomes(*flags, code=0):
    return {line["path"]: line["outcome"] for line in objects("apply", *flags, code=code) if "path" in line}


def test_the_work_is_merged_and_no_newer_edit_is_overwritten(project, work):
    git("init")
    git("add", "src")
    short = work(
        "ls -A; sed -i 1s/.*/one/ src/count; echo theirs >both; rm gone edited; touch built.o; "
        "head -c 5000000 /dev/zero >large; echo : >run; chmod +x run; ln -s /etc link",
        "--project=.",
    )
    assert "Mind the gap." in work.model.heard("system")[0] and ".env" not in work.model.heard("tool")[0]
    assert re.search(rf"{short} +finished .* \$0\.\d+", lifeboat("ls").stdout)
    patch = lifeboat("diff").stdout
    assert "+one\n" in patch and "built.o" not in patch and "AGENTS" not in patch

    (project / "src/count").write_text(LINES + "mine\n")
    (project / "both").write_text("mine\n")
    (project / "edited").write_text("mine")
    expected = {"src/count": "merged", "both": "conflict", "gone": "removed", "edited": "left"}
    expected |= dict.fromkeys(["large", "run", "link"], "added")
    assert outcomes("--dry-run", code=1) == expected and (project / "gone").exists()
    assert outcomes(code=1) == expected
    assert (project / "src/count").read_text() == f"one{LINES[1:]}mine\n"
    assert {"mine", "theirs"} < set((project / "both").read_text().split())
    assert (project / "edited").read_text() == "mine" and (project / "large").stat().st_size == 5_000_000
    assert os.access(project / "run", os.X_OK) and os.readlink(project / "link") == "/etc"

    # What was settled stays settled, and later work on the same lines is no conflict.
    (project / "both").write_text("settled\n")
    (project / "edited").unlink()
    work("sed -i 1s/.*/uno/ src/count; rm run", "--resume", short)
    assert outcomes(short) == {"src/count": "merged", "run": "removed", "both": "kept"}
    assert (project / "src/count").read_text() == f"uno{LINES[1:]}mine\n"

    # What was undone here stays undone, and is named.
    (project / "src/count").write_text(LINES)
    assert outcomes() == {"src/count": "kept", "both": "kept"}
    assert "built.o" in lifeboat("apply").stderr
    assert outcomes("--all", code=1) == {"src/count": "changed", "both": "conflict"}


def test_nothing_is_written_outside_the_project_or_into_its_repository(project, work, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (project / "out").symlink_to(outside)
    work("ls -A; rm out; mkdir -p out d/.GIT; touch out/in .git/hooks/pre-commit d/.GIT/config; mkdir via; touch via/in", "--project=.")
    assert ".env" not in work.model.heard("tool")[0]
    (project / "via").symlink_to(outside)
    assert outcomes(code=1) == {"out": "removed", "out/in": "added", "via/in": "left"}
    assert outcomes(code=1) == {"via/in": "left"}
    assert not list(outside.iterdir()) and not (project / ".git").exists()


def test_a_repository_is_cloned_with_its_history(project, work, tmp_path):
    git("init")
    git("add", ".")
    git("commit", "--message", "The keel")
    short = work("git log --format=%s >history", "--project", project.as_uri())
    assert "--to" in lifeboat("apply", short, code=1).stderr
    git("apply", input=lifeboat("diff", short).stdout.encode())
    assert (project / "history").read_text() == "The keel\n" and outcomes(short, "--to", ".") == {}
    assert "cannot clone" in lifeboat("agent", "--project", (tmp_path / "none").as_uri(), "Go.", code=1).stderr
