"""Puts the program that `LIFEBOAT_WHEEL_PROGRAM` names into the wheel. Without one, the wheel is the client alone."""

import os
import platform
import re
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def platform_of(program: Path) -> str:
    """The oldest system that it runs on."""
    if platform.system() == "Darwin":
        return f"macosx_11_0_{platform.machine()}"
    needed = max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", program.read_bytes())), default=17)
    return f"manylinux_2_{needed}_{platform.machine()}"


class ProgramHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if named := os.environ.get("LIFEBOAT_WHEEL_PROGRAM"):
            program = Path(named).resolve()
            build_data["shared_scripts"] = {str(program): "lifeboat"}
            build_data |= {"tag": f"py3-none-{platform_of(program)}", "pure_python": False}
