"""What both clients are held to: a folder that must pass whole, and the cases of `.dockerignore`."""

import json
import os
import stat
import subprocess
import tarfile
import tempfile
from pathlib import Path

CASES = json.loads((Path(__file__).parents[1] / "cases/dockerignore.json").read_text())["cases"]


def make_tree(folder):
    (folder / "closed").mkdir(parents=True)
    for name, mode in {"key": 0o600, "shared": 0o664, "closed/tool": 0o555}.items():
        (folder / name).write_text(name)
        (folder / name).chmod(mode)
    (folder / "closed").chmod(0o750)
    (folder / "twin").hardlink_to(folder / "shared")
    (folder / "python").symlink_to("/usr/bin/python3")
    (folder / "up").symlink_to("../outside")
    with (folder / ("long name " * 15)).open("wb") as disk:
        for piece in range(1, 30):
            disk.seek(piece << 20)
            disk.write(b"data")
        disk.truncate(40 << 20)
    return folder


def facts(folder):
    def of(path):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and hash(path.read_bytes())
        return stat.filemode(status.st_mode), content, path.is_dir() or status.st_nlink, status.st_blocks < 1000

    return {path.relative_to(folder): of(path) for path in folder.rglob("*")}


def check_dockerignore(build, folder):
    """`build` makes an image of a folder, and returns its name."""
    for number, case in enumerate(CASES):
        context = folder / str(number)
        recipe = "FROM scratch\nCOPY . /app\n"
        files = dict.fromkeys(case["kept"] + case["left_out"], "") | {".dockerignore": case["rules"], "Dockerfile": recipe}
        for name, text in files.items():
            (context / name).parent.mkdir(parents=True, exist_ok=True)
            (context / name).write_bytes(text.encode())
        found = _files_in(build(context)) - {"Dockerfile", ".dockerignore"}
        assert found == set(case["kept"]), case["name"]


def docker(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, check=True, timeout=180).stdout.strip()


def _files_in(image):
    container = docker("create", image, "none")
    with tempfile.NamedTemporaryFile() as saved:
        docker("export", "--output", saved.name, container)
        docker("rm", container)
        docker("rmi", image)
        with tarfile.open(saved.name) as archive:
            return {it.name.removeprefix("app/") for it in archive if it.isfile() and it.name.startswith("app/")}
