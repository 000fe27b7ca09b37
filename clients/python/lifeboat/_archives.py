"""Files of this machine, and its folders as tar files, with their modes, links of both kinds and holes."""

from __future__ import annotations

import os
import shutil
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from . import _sparse
from ._dockerignore import Rules

StrPath = str | os.PathLike[str]
TarFilter = Callable[[tarfile.TarInfo, str], tarfile.TarInfo | None]

# Where a Dockerfile from outside the context is put.
_OUTSIDE_DOCKERFILE = ".lifeboat.Dockerfile"


def _writing(into: IO[bytes]) -> tarfile.TarFile:
    return tarfile.open(fileobj=into, mode="w", format=tarfile.GNU_FORMAT)


def _add(archive: tarfile.TarFile, path: Path, name: str) -> None:
    member = archive.gettarinfo(path, name)
    if member and member.isreg():
        with path.open("rb", buffering=0) as file:
            if _sparse.has_holes(os.fstat(file.fileno())):
                _sparse.add(archive, member, file)
            else:
                archive.addfile(member, file)
    elif member and not member.isdev():
        archive.addfile(member)


def _walk(root: Path, enters: Callable[[PurePosixPath], bool]) -> Iterator[PurePosixPath]:
    pending = [PurePosixPath()]
    while pending:
        folder = pending.pop()
        for name in (folder / child for child in sorted(os.listdir(root / folder))):
            yield name
            if (root / name).is_dir() and not (root / name).is_symlink() and enters(name):
                pending.append(name)


def pack(folder: StrPath, into: IO[bytes]) -> None:
    with _writing(into) as archive:
        for name in _walk(Path(folder), lambda _: True):
            _add(archive, Path(folder, name), str(name))


def pack_context(folder: StrPath, dockerfile: StrPath, into: IO[bytes]) -> str:
    """Leaves out what `.dockerignore` names, and returns the Dockerfile's name in the archive."""
    root = Path(folder).resolve()
    recipe = (root / dockerfile).resolve(strict=True)
    recipe_name = recipe.relative_to(root).as_posix() if recipe.is_relative_to(root) else _OUTSIDE_DOCKERFILE
    rules = Rules(root, recipe)
    with _writing(into) as archive:
        _add(archive, recipe, recipe_name)
        for name in _walk(root, lambda name: rules.keeps(name) or rules.may_keep_inside(name)):
            if rules.keeps(name) and str(name) != recipe_name:
                _add(archive, root / name, str(name))
    return recipe_name


def as_it_is(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """All but its owner and its set-id bits."""
    nobody = dict.fromkeys(["uid", "gid", "uname", "gname"])
    return None if member.isdev() else member.replace(mode=member.mode & 0o777, deep=False, **nobody)  # type: ignore[arg-type]


def unpack(source: IO[bytes], folder: StrPath, filter: TarFilter) -> None:
    """The archive is a sandbox's, and is not trusted: whatever the filter says, it writes nothing outside the folder."""
    source.seek(0)
    Path(folder).mkdir(parents=True, exist_ok=True)
    root = Path(folder).resolve()

    def admitted(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        for found in archive:
            # A time before 1970 comes as an unsigned number.
            found.mtime -= 2**64 if found.mtime >= 2**63 else 0
            if member := filter(found, str(root)):
                target = _inside(root, member.name)
                if member.islnk() and not _is_plain_file(_inside(root, member.linkname)):
                    raise tarfile.FilterError(f"{member.name!r} is a hard link to what is no file")
                if target.is_dir() and not target.is_symlink():
                    if not member.isdir():
                        raise IsADirectoryError(f"{target} is a folder, and the sandbox's is not")
                else:
                    target.unlink(missing_ok=True)
                yield member

    with tarfile.open(fileobj=source) as archive:
        archive.extractall(root, admitted(archive), filter="fully_trusted")


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _inside(root: Path, name: str) -> Path:
    path = Path(name)
    if path.anchor or ".." in path.parts or any((root / above).is_symlink() for above in path.parents):
        raise tarfile.FilterError(f"{name!r} would be outside the destination")
    return root / path


def save(source: IO[bytes], target: StrPath, mode: int | None) -> None:
    source.seek(0)
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    with open(target, "wb") as file:
        if mode is not None and Path(target).is_file():
            os.chmod(target, mode & 0o777)
        shutil.copyfileobj(source, file)
