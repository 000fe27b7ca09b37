"""Gives the server what it asks for of a task's files and this process's variables, and nothing else."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ._archives import StrPath
from ._types import Json

# More than the server reads of a file, so that it can refuse a longer one.
_FILE_BYTES = (1 << 20) + 1


def _file(content: bytes) -> Json:
    return {"kind": "file", "base64": base64.b64encode(content).decode()}


def first_request(files: Sequence[StrPath | Json], folder: StrPath | None, root: StrPath | None) -> Json:
    paths = [Path(file).absolute() for file in files if not isinstance(file, dict)]
    start = Path(folder or (paths[0].parent if paths else ".")).resolve()
    request: Json = {"folder": str(start), "root": str(Path(root or start).resolve()), "compose_files": []}
    request |= {"files": {}, "variables": {}}
    for number, file in enumerate(files, 1):
        if isinstance(file, dict):
            path = str(start / f"mapping {number}")
            request["files"][path] = _file(json.dumps(file, ensure_ascii=False).encode())
        else:
            path = os.path.abspath(file)
        request["compose_files"].append(path)
    return request


def add_needs(request: Json, needs: Json, variables: Mapping[str, str]) -> None:
    request["variables"] |= {name: variables.get(name, os.environ.get(name)) for name in needs["variables"]}
    for name in needs["paths"] + needs["files"]:
        path = Path(name).resolve()
        if not (name in request["compose_files"] or path.is_relative_to(request["root"])):
            found = {"kind": "outside"}
        elif not path.is_file():
            found = {"kind": "folder" if path.is_dir() else "missing"}
        elif name in needs["files"]:
            with path.open("rb") as file:
                found = _file(file.read(_FILE_BYTES))
        else:
            found = {"kind": "file"}
        request["files"][name] = found
