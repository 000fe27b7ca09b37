"""`.dockerignore`, as Docker reads it.

Unlike in Git's, every pattern starts at the root, and the last that matches a path or any of its folders decides. The
command line has the same rules, and both are held to one file of cases.
"""

from __future__ import annotations

import itertools
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_PIECE = re.compile(r"\*\*/?|\[[^]]*\]|\\.|.", re.DOTALL)
_WILDCARDS = {"**": "(.*/)?", "**/": "(.*/)?", "*": "[^/]*", "?": "[^/]"}
_SPECIAL = re.compile(r"[]*?[\\]")


@dataclass
class _Rule:
    pattern: str
    matcher: re.Pattern[str]
    is_exception: bool


class Rules:
    """A file that is named after the Dockerfile takes the place of the context's."""

    def __init__(self, context: Path, dockerfile: Path) -> None:
        self._rules: list[_Rule] = []
        file = next(filter(Path.exists, [Path(f"{dockerfile}.dockerignore"), context / ".dockerignore"]), None)
        for line in file.read_text(encoding="utf-8-sig").split("\n") if file else []:
            if line.strip() and not line.startswith("#"):
                try:
                    self._rules.append(_rule(line.strip()))
                except re.error as error:
                    raise ValueError(f"{file}: `{line.strip()}` is no pattern") from error

    def keeps(self, path: PurePosixPath) -> bool:
        names = [str(name) for name in (path, *path.parents[:-1])]
        verdicts = (rule.is_exception for rule in reversed(self._rules) if any(map(rule.matcher.fullmatch, names)))
        return next(verdicts, True)

    def may_keep_inside(self, folder: PurePosixPath) -> bool:
        """Whether an exception could reach into a folder that is left out. Otherwise it need not even be readable."""
        for pattern in (rule.pattern for rule in self._rules if rule.is_exception):
            plain = itertools.takewhile(lambda part: not _SPECIAL.search(part), pattern.split("/"))
            if ("/" in pattern or "**" in pattern) and all(map(str.__eq__, plain, folder.parts)):
                return True
        return False


def _rule(line: str) -> _Rule:
    if line == "!":
        raise re.error(line)
    pattern = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
    return _Rule(pattern, re.compile(_expression(pattern), re.DOTALL), line.startswith("!"))


def _expression(pattern: str) -> str:
    if pattern.startswith("**") and not pattern.startswith("**/") and not _SPECIAL.search(pattern[2:]):
        return ".*" + re.escape(pattern[2:])
    ending = ".*" if pattern.endswith("**") else ""
    pieces = _PIECE.findall(pattern.removesuffix("**"))
    return "".join(_WILDCARDS.get(it) or (it if it[0] == "[" else re.escape(it[-1])) for it in pieces) + ending
