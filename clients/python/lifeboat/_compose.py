"""A Compose file with one service, as a runtime's settings. Whatever would be silently lost is refused by name."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values

from ._errors import LifeboatError

_RENAMED = {
    "image": "image",
    "working_dir": "working_dir",
    "cpus": "cpus",
    "pids_limit": "pids",
    "read_only": "read_only",
    "runtime": "runtime_class",
}
# They only keep a container alive or say how to get and stop it, which is Lifeboat's own business.
_WITHOUT_EFFECT = {"init", "tty", "stdin_open", "stop_grace_period", "restart", "pull_policy", "expose"}
_IDLING = re.compile(r"((/usr)?/bin/)?(tail -[fF] /dev/null|sleep (infinity|inf|\d+[smhd]?)|bash|sh)|")
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?:(:?[-?])([^${}]*))?\}|(\{))")


def _refuse(what: str) -> LifeboatError:
    return LifeboatError("unsupported", f"Lifeboat cannot run this task: its Compose file asks for {what}")


def read(file: Path) -> Any:
    return yaml.safe_load(file.read_bytes())


def translate(compose: Any, folder: Path, metadata: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The service's name, and the fields of a `LifeboatConfig`."""
    services = compose.get("services") if isinstance(compose, dict) else None
    if not services or not isinstance(services, dict):
        raise ValueError("the Compose file has no `services`")
    if len(services) > 1:
        raise _refuse(f"side services ({', '.join(services)})")
    variables = {name: value for name, value in dotenv_values(folder / ".env").items() if value is not None}
    variables |= os.environ
    variables |= {f"SAMPLE_METADATA_{name.replace(' ', '_').upper()}": str(value) for name, value in metadata.items()}
    [(name, service)] = services.items()
    settings: dict[str, Any] = {"network": "bridge"}
    for key, value in _interpolate(service or {}, variables).items():
        if not key.startswith("x-") and key not in _WITHOUT_EFFECT and value not in (None, False, [], {}):
            settings |= _setting(key, value, folder, variables)
        elif key == "user" and value is not None:
            settings["user"] = "0"
    return name, settings


def _setting(key: str, value: Any, folder: Path, variables: Mapping[str, str]) -> dict[str, Any]:
    if key in _RENAMED:
        return {_RENAMED[key]: value}
    if key == "user":
        return {"user": str(value)}
    if key == "environment":
        return {"env": _pairs(value, variables)}
    if key == "mem_limit":
        return {"memory_mb": _megabytes(value)}
    if key == "network_mode" and value in ("none", "bridge"):
        return {"network": value}
    if key in ("command", "entrypoint"):
        if not _IDLING.fullmatch(" ".join(shlex.split(value) if isinstance(value, str) else map(str, value))):
            raise _refuse(f"a `{key}` that does more than wait; start it in the sample's `setup`")
        return {}
    if key == "build":
        build: dict[str, Any] = {"context": value} if isinstance(value, str) else value
        _only(build, "build", {"context", "dockerfile", "args"})
        return {
            "build": str(folder / build.get("context", ".")),
            "dockerfile": build.get("dockerfile", "Dockerfile"),
            "build_args": _pairs(build.get("args", {}), variables),
        }
    if key == "deploy":
        resources = _only(value, "deploy", {"resources"})["resources"]
        if resources.get("reservations", {}).get("devices"):
            raise _refuse("a GPU or another device")
        limits = _only(resources.get("limits", {}), "deploy.resources.limits", {"cpus", "memory"})
        memory = {"memory_mb": _megabytes(limits["memory"])} if "memory" in limits else {}
        return memory | ({"cpus": limits["cpus"]} if "cpus" in limits else {})
    raise _refuse("a GPU" if key == "gpus" else f"`{key}`")


def _only(section: dict[str, Any], name: str, known: set[str]) -> dict[str, Any]:
    for key in section:
        if key not in known:
            raise _refuse(f"`{name}.{key}`")
    return section


def _pairs(given: list[str] | dict[str, Any], variables: Mapping[str, str]) -> dict[str, str]:
    """A name with no value takes this process's, if it has one."""
    if isinstance(given, list):
        given = {name: value if sign else None for name, sign, value in (pair.partition("=") for pair in given)}
    found = {name: variables.get(name) if value is None else value for name, value in given.items()}
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in found.items()
        if value is not None
    }


def _megabytes(size: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg]?)i?b?", str(size).lower())
    if not match:
        raise ValueError(f"the Compose file's memory limit {size!r} is not a size such as 512m")
    return math.ceil(float(match[1]) * {"": 2**-20, "k": 2**-10, "m": 1, "g": 2**10}[match[2]])


def _interpolate(value: Any, variables: Mapping[str, str]) -> Any:
    def substitute(match: re.Match[str]) -> str:
        dollar, bare, braced, operator, fallback, unknown = match.groups()
        if unknown:
            raise _refuse(f"a kind of substitution that is not supported, in {value!r}")
        if dollar:
            return "$"
        found = variables.get(bare or braced)
        if not operator or found or (found is not None and not operator.startswith(":")):
            return found or ""
        if operator.endswith("?"):
            raise ValueError(f"the Compose file needs the variable {braced}: {fallback}")
        return str(fallback)

    if isinstance(value, dict):
        return {key: _interpolate(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [_interpolate(each, variables) for each in value]
    return _VARIABLE.sub(substitute, value) if isinstance(value, str) else value
