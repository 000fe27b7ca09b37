"""Runs the programs that a cell's `!` lines and magics name."""

import importlib
import os
import shlex
import site
import subprocess
import sys
from typing import Any

SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


def is_captured() -> bool:
    try:
        return sys.stdout.fileno() != 1
    except (AttributeError, OSError, ValueError):
        return True


def run(interpreter: Any, argv: "list[str]", script: str = "", keep_output: bool = False) -> "tuple[int, str]":
    """Its exit code, and with `keep_output` what it printed. `script` is its input."""
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} if keep_output or is_captured() else {}
    ended = subprocess.run(argv, input=script.encode(), check=False, **piped)  # type: ignore[call-overload]
    output = (ended.stdout or b"").decode(errors="replace")
    if not keep_output:
        sys.stdout.write(output)
    interpreter.variables["_exit_code"] = ended.returncode
    # It may have installed something.
    interpreter.find_users_packages()
    importlib.invalidate_caches()
    return ended.returncode, output


def system(interpreter: Any, command: str, keep_output: bool = False) -> str:
    return run(interpreter, [SHELL, "-c", command], keep_output=keep_output)[1]


def pip(interpreter: Any, arguments: str) -> None:
    """A user with no home to write to gets a folder for packages in `/tmp`."""
    home = os.path.expanduser("~")
    nearest = home if os.path.exists(home) else os.path.dirname(home)
    if not os.access(nearest, os.W_OK) and "PYTHONUSERBASE" not in os.environ:
        os.environ["PYTHONUSERBASE"] = f"/tmp/python-packages-{os.getuid()}"
        site.USER_BASE = site.USER_SITE = None
        site.getusersitepackages()
    system(interpreter, f"{shlex.quote(sys.executable)} -m pip {arguments}")
