"""What OpenHands V0's agents expect of their interpreter: it follows the shell, and has a few helpers.

It runs in the image's own Python, which may be as old as 3.6.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

WINDOW_LINES = 100
MOST_MATCHES = 100
UNDO_STEPS = 10

state: "dict[str, Any]" = {"shell": None, "file": None, "line": 1}
earlier_versions: "dict[Path, list[bytes]]" = {}


def follow_shell(directory: str) -> None:
    """A cell's own `os.chdir` stands until the shell moves."""
    if state["shell"] != directory:
        state["shell"] = directory
        with contextlib.suppress(OSError):
            os.chdir(directory)
    sys.stdout.write(sys.executable + "\n")


def lines_of(path: Path) -> "list[str]":
    with path.open(encoding="utf-8", errors="replace") as file:
        return [line.rstrip("\n") for line in file]


def files_under(folder: str) -> "Iterator[Path]":
    if not Path(folder).is_dir():
        raise NotADirectoryError(folder)
    return (path for path in sorted(Path(folder).rglob("*")) if path.is_file())


def opened() -> Path:
    if state["file"] is None:
        raise ValueError("no file is open; call open_file first")
    return Path(state["file"])


def report(matches: "list[str]", sought: str, place: object) -> None:
    print(f'[Found {len(matches)} matches for "{sought}" in {place}]')
    for match in matches[:MOST_MATCHES]:
        print(match)
    if len(matches) > MOST_MATCHES:
        print(f"[Only the first {MOST_MATCHES} are shown; narrow the search]")


def open_file(path: str, line_number: "int | None" = 1, context_lines: "int | None" = WINDOW_LINES) -> None:
    """Shows the lines around `line_number`, and makes this the open file."""
    lines, count = lines_of(Path(path)), min(context_lines or WINDOW_LINES, WINDOW_LINES)
    line = max(1, min(line_number or 1, len(lines)))
    start = max(0, min(line - 1 - count // 2, len(lines) - count))
    state.update(file=os.path.abspath(path), line=min(start + 1 + count // 2, len(lines)))
    print(f"[File: {state['file']} ({len(lines)} lines total)]")
    for number, text in enumerate(lines[start : start + count], start + 1):
        print(f"{number}|{text}")


def goto_line(line_number: int) -> None:
    """Shows the open file around that line."""
    open_file(str(opened()), line_number)


def scroll_down() -> None:
    """Shows the next lines of the open file."""
    goto_line(state["line"] + WINDOW_LINES)


def scroll_up() -> None:
    """Shows the previous lines of the open file."""
    goto_line(state["line"] - WINDOW_LINES)


def search_file(search_term: str, file_path: "str | None" = None) -> None:
    """Shows the lines that hold the text, in that file or the open one."""
    path = Path(file_path) if file_path else opened()
    numbered = enumerate(lines_of(path), 1)
    report([f"Line {number}: {text.strip()}" for number, text in numbered if search_term in text], search_term, path)


def search_dir(search_term: str, dir_path: str = "./") -> None:
    """Shows the lines that hold the text, in the files of a folder that are not hidden."""
    matches = []
    for path in files_under(dir_path):
        if not any(part.startswith(".") for part in path.relative_to(dir_path).parts):
            with contextlib.suppress(OSError):
                numbered = enumerate(lines_of(path), 1)
                matches += [f"{path} (Line {n}): {text.strip()}" for n, text in numbered if search_term in text]
    report(matches, search_term, dir_path)


def find_file(file_name: str, dir_path: str = "./") -> None:
    """Shows the files whose names hold the text."""
    report([str(path) for path in files_under(dir_path) if file_name in path.name], file_name, dir_path)


def file_editor(command: str, path: str, **given: Any) -> str:
    """Runs `view` (view_range), `create` (file_text), `str_replace` (old_str, new_str), `insert` (insert_line,
    new_str) or `undo_edit`, and returns what happened."""
    file, new = Path(path).absolute(), (given.get("new_str") or "").encode()
    if command == "view":
        first, last = given.get("view_range") or (1, -1)
        shown = lines_of(file)[first - 1 : None if last == -1 else last]
        return "\n".join(f"{number:6}\t{text}" for number, text in enumerate(shown, first))
    if command == "create":
        with file.open("xb") as created:
            created.write(given["file_text"].encode())
        return f"Created {file}."
    before, versions = file.read_bytes(), earlier_versions.setdefault(file, [])
    if command == "undo_edit" and versions:
        file.write_bytes(versions.pop())
        return f"Undid the last change of {file}."
    lines = before.splitlines(keepends=True)
    if command == "str_replace" and before.count(given["old_str"].encode()) == 1:
        file.write_bytes(before.replace(given["old_str"].encode(), new))
    elif command == "insert" and 0 <= given["insert_line"] <= len(lines):
        pieces = [*lines[: given["insert_line"]], new]
        head = b"".join(piece if piece.endswith(b"\n") else piece + b"\n" for piece in pieces)
        file.write_bytes(head + b"".join(lines[given["insert_line"] :]))
    else:
        faults = {
            "undo_edit": "no earlier version is kept",
            "str_replace": "old_str must occur exactly once",
            "insert": f"insert_line must be from 0 to {len(lines)}",
        }
        return f"ERROR:\n{file} was not changed: {faults.get(command, 'there is no such command')}."
    versions[:] = [*versions, before][-UNDO_STEPS:]
    return f"Edited {file}."


SKILLS = {
    skill.__name__: skill
    for skill in (open_file, goto_line, scroll_down, scroll_up, search_file, search_dir, find_file, file_editor)
}
