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

state: "dict[str, Any]" = {"shell": None, "file": None, "line": 1}


def follow_shell(directory: str) -> None:
    """A cell's own `os.chdir` stands until the shell moves."""
    if state["shell"] != directory:
        state["shell"] = directory
        try:
            os.chdir(directory)
        except OSError:
            sys.stdout.write("folder_lost\n")
            return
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
    lines = lines_of(Path(path))
    count = min(context_lines or WINDOW_LINES, WINDOW_LINES)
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
    if command == "view":
        first, last = given.get("view_range") or (1, -1)
        shown = lines_of(Path(path))[first - 1 : None if last == -1 else last]
        return "\n".join(f"{number:6}\t{text}" for number, text in enumerate(shown, first))
    file_action = getattr(sys.modules["__main__"], "__lifeboat_file_action__", None)
    if file_action is None:
        return "ERROR:\nIn this sandbox files cannot be changed from here. Use the editor tool."
    new = given.get("new_str") or ""
    if command == "create":
        outcome = file_action(kind="write", path=str(path), content=given["file_text"], create_only=True)
    elif command == "str_replace":
        outcome = file_action(kind="edit", path=str(path), old=given["old_str"], new=new)
    elif command == "insert":
        outcome = file_action(kind="insert", path=str(path), line=int(given["insert_line"]), text=new)
    elif command == "undo_edit":
        outcome = file_action(kind="undo", path=str(path))
    else:
        return f"ERROR:\nThere is no command {command!r}."
    return ("ERROR:\n" if outcome["error"] else "") + str(outcome["output"]).rstrip()


SKILLS = {
    skill.__name__: skill
    for skill in (open_file, goto_line, scroll_down, scroll_up, search_file, search_dir, find_file, file_editor)
}
