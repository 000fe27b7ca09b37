"""Files of this machine, and its folders as tar files."""

from __future__ import annotations

import os
import posixpath
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from pathspec import GitIgnoreSpec

StrPath = str | os.PathLike[str]
TarFilter = Callable[[tarfile.TarInfo, str], tarfile.TarInfo | None]

# Where a Dockerfile from outside the context is put.
_OUTSIDE_DOCKERFILE = ".lifeboat.Dockerfile"


def pack(folder: StrPath, into: IO[bytes]) -> None:
    with tarfile.open(fileobj=into, mode="w") as archive:
        for child in sorted(Path(folder).iterdir()):
            archive.add(child, child.name)


def unpack(source: IO[bytes], folder: StrPath, filter: TarFilter) -> None:
    source.seek(0)
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=source) as archive:
        archive.extractall(folder, filter=filter)


def save(source: IO[bytes], target: StrPath) -> None:
    source.seek(0)
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    with open(target, "wb") as file:
        shutil.copyfileobj(source, file)


def pack_context(folder: StrPath, dockerfile: StrPath, into: IO[bytes]) -> str:
    """Leaves out what `.dockerignore` names, and returns the Dockerfile's name in the archive."""
    root = Path(folder).resolve()
    recipe = (root / dockerfile).resolve(strict=True)
    name = recipe.relative_to(root).as_posix() if recipe.is_relative_to(root) else _OUTSIDE_DOCKERFILE
    rules = _ignore_rules(root / ".dockerignore")
    ignored, has_exceptions = GitIgnoreSpec.from_lines(rules), any(rule.startswith("!") for rule in rules)

    with tarfile.open(fileobj=into, mode="w") as archive:
        archive.add(recipe, name)
        pending = list(root.iterdir())
        while pending:
            path = pending.pop()
            relative = path.relative_to(root).as_posix()
            wanted = not ignored.match_file(relative)
            if wanted and relative != name:
                archive.add(path, relative, recursive=False)
            if (wanted or has_exceptions) and path.is_dir() and not path.is_symlink():
                pending.extend(path.iterdir())
    return name


def _ignore_rules(file: Path) -> list[str]:
    """In git's notation. Docker's patterns all start at the context's root, and a trailing slash means nothing."""
    lines = file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []
    rules = []
    for line in (line.strip() for line in lines if line.strip() and not line.startswith("#")):
        pattern = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
        rules.append(("!/" if line.startswith("!") else "/") + pattern)
    return rules
