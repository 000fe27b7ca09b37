"""What is sent and what comes back. Fields that a later server adds are kept in `raw`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypedDict

from ._errors import Interrupted, LifeboatError

Json = dict[str, Any]
Replay = Literal["safe", "always", "never"]


class Limits(TypedDict, total=False):
    memory_mb: int | None
    cpus: float | None
    pids: int | None
    runtime_class: str | None


class RuntimeSpec(Limits, total=False):
    image: str | None
    checkpoint: str | None
    env: dict[str, str]
    user: str | None
    working_dir: str | None
    persist: list[str]
    network: Literal["bridge", "none"]
    read_only: bool
    replay: Replay | None
    recovery: Literal["on", "off"] | None
    labels: dict[str, str]
    idle_seconds: float | None
    ttl_seconds: float | None
    mcp_servers: dict[str, Json] | None


class CommandOptions(TypedDict, total=False):
    timeout: float | None
    replay: Replay | None
    max_output_bytes: int | None


class RunOptions(CommandOptions, total=False):
    shell: str | None
    on_timeout: Literal["stop", "keep"]


class ExecOptions(CommandOptions, total=False):
    cwd: str | None
    env: dict[str, str] | None
    user: str | None
    merge_output: bool


def _known(kind: Any, raw: Json) -> Json:
    return {each.name: raw[each.name] for each in fields(kind) if raw.get(each.name) is not None}


@dataclass(frozen=True)
class RuntimeInfo:
    id: str
    status: Literal["creating", "ready", "recovering", "stopped", "failed"]
    generation: int
    container_id: str
    url: str
    image: str
    working_dir: str
    labels: dict[str, str]
    key: str = field(repr=False)
    raw: Json = field(repr=False)

    @classmethod
    def parse(cls, raw: Json) -> RuntimeInfo:
        return cls(**_known(cls, {**raw, "raw": raw}))


@dataclass(frozen=True)
class Recovery:
    cause: str
    method: str
    lost: list[str]
    message: str


@dataclass(frozen=True)
class Observation:
    """An action's one outcome. `exec` fills `stdout` and `stderr`; other actions fill `output`."""

    action_id: str
    status: Literal["completed", "failed", "timed_out", "running", "waiting_for_input", "interrupted"]
    exit_code: int | None = None
    output: str = ""
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    oom_killed: bool = False
    attempts: int = 1
    recoveries: list[Recovery] = field(default_factory=list)
    error: LifeboatError | None = None
    raw: Json = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, raw: Json) -> Observation:
        recoveries = [Recovery(**_known(Recovery, each)) for each in raw["recoveries"]]
        error = raw["error"] and LifeboatError(raw["error"]["code"], raw["error"]["message"])
        return cls(**_known(cls, {**raw, "recoveries": recoveries, "error": error, "raw": raw}))

    @property
    def notice(self) -> str:
        """What happened to the sandbox since the last action, in words for a model. Empty if nothing did."""
        return "".join(f"[{recovery.message}]\n" for recovery in self.recoveries)

    def interruption(self) -> Interrupted:
        """This outcome as an error, for one whose status is `interrupted`."""
        cause = self.error or LifeboatError("cut_off", "the action was cut off")
        error = Interrupted(cause.code, f"{self.notice}The sandbox failed, not the command: {cause.detail}")
        error.observation = self
        return error

    def check(self) -> Observation:
        """Raises unless the action completed, with an exit code of 0 if it has one."""
        if self.status == "interrupted":
            raise self.interruption()
        if self.error:
            raise self.error
        if self.status != "completed" or self.exit_code:
            ending = f"exit code {self.exit_code}" if self.exit_code else self.status
            printed = self.output + self.stdout + self.stderr
            raise LifeboatError("command_failed", f"the command came back with {ending}: {printed[-2000:]}")
        return self
