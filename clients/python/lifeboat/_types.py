"""What is sent and what comes back. Fields that a later server adds are kept in `raw`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypedDict

from ._errors import Interrupted, LifeboatError

Json = dict[str, Any]
Replay = Literal["safe", "always", "never"]
# A step of a file history: its number, or the id of the action that it follows.
Point = int | str


class Limits(TypedDict, total=False):
    memory_mb: int | None
    cpus: float | None
    pids: int | None
    runtime_class: str | None


class Deadline(TypedDict, total=False):
    seconds: float
    then: Literal["delete", "stop"]


class Terminal(TypedDict):
    cols: int
    rows: int


class Migration(Limits, total=False):
    image: str | None


class RuntimeSpec(Migration, total=False):
    checkpoint: str | None
    env: dict[str, str]
    user: str | None
    working_dir: str | None
    keep_working_dir: bool
    as_docker: bool
    container: Json
    sudo: bool
    persist: list[str]
    network: Literal["bridge", "none"] | Json
    read_only: bool
    replay: Replay | None
    recovery: Literal["on", "off"] | None
    labels: dict[str, str]
    idle_seconds: float | None
    ttl_seconds: float | None
    deadline: Deadline | None
    mcp_servers: dict[str, Json] | None


class CommandOptions(TypedDict, total=False):
    timeout: float | None
    replay: Replay | None
    max_output_bytes: int | None
    outlives_call: bool


class RunOptions(CommandOptions, total=False):
    shell: str | None
    on_timeout: Literal["stop", "keep"]


class ExecOptions(CommandOptions, total=False):
    cwd: str | None
    env: dict[str, str] | None
    user: str | None
    merge_output: bool
    on_timeout: Literal["stop", "keep"]


class PythonOptions(CommandOptions, total=False):
    interpreter: str | None
    cwd: str | None
    env: dict[str, str] | None


class ProcessOptions(TypedDict, total=False):
    cwd: str | None
    env: dict[str, str] | None
    user: str | None
    stdin: bool
    terminal: Terminal | None
    timeout: float | None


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
    unsaved_actions: int = 0
    unsaved_reason: str | None = None
    history_bytes: int = 0
    recoveries: int = 0
    project_id: str | None = None
    service: str | None = None
    entrypoint: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    deadline: Json | None = None

    @classmethod
    def parse(cls, raw: Json) -> RuntimeInfo:
        return cls(**_known(cls, {**raw, "raw": raw}))


@dataclass(frozen=True)
class CheckpointInfo:
    id: str
    runtime_id: str
    image: str
    created_at: str
    labels: dict[str, str]
    raw: Json = field(repr=False)
    expires_at: str | None = None

    @classmethod
    def parse(cls, raw: Json) -> CheckpointInfo:
        return cls(**_known(cls, {**raw, "raw": raw}))


@dataclass(frozen=True)
class PoolInfo:
    name: str
    size: int
    ready: int
    runtime: Json
    failure: str | None = None

    @classmethod
    def parse(cls, raw: Json) -> PoolInfo:
        return cls(**_known(cls, raw))


@dataclass(frozen=True)
class Step:
    """Every file at one moment. `actions` has a summary, by id, of each action after which the files were like this."""

    step: int
    at: str
    actions: dict[str, str]
    before_message: bool
    inexact: bool
    processes: list[str]
    raw: Json = field(repr=False)
    rewound_to: int | None = None
    omission: str | None = None

    @classmethod
    def parse(cls, raw: Json) -> Step:
        actions = {each["action_id"]: each["summary"] for each in raw["actions"]}
        return cls(**_known(cls, {**raw, "actions": actions, "raw": raw}))


@dataclass(frozen=True)
class FileChange:
    path: str
    change: Literal["added", "modified", "removed"]

    @classmethod
    def parse(cls, raw: Json) -> FileChange:
        return cls(**_known(cls, raw))


@dataclass(frozen=True)
class FileEvent:
    """`name` is the path below the folder that is watched."""

    change: Literal["created", "written", "removed", "moved_away", "attributes"]
    name: str
    path: str

    @classmethod
    def parse(cls, raw: Json) -> FileEvent:
        return cls(**_known(cls, raw))


@dataclass(frozen=True)
class Output:
    """A terminal's stream is `output`."""

    stream: Literal["stdout", "stderr", "output"]
    data: bytes


@dataclass(frozen=True)
class Rewound:
    """The files are those of `step` now. A rewind to `previous_step` takes this one back."""

    step: int
    previous_step: int
    message: str

    @classmethod
    def parse(cls, raw: Json) -> Rewound:
        return cls(**_known(cls, raw))


@dataclass(frozen=True)
class Recovery:
    cause: str
    method: str
    lost: list[str]
    message: str
    service: str | None = None
    """Set if it befell another runtime of the project."""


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
            raise LifeboatError(self.error.code, self.notice + self.error.detail)
        if self.status != "completed" or self.exit_code:
            ending = f"exit code {self.exit_code}" if self.exit_code else self.status
            printed = self.output + self.stdout + self.stderr
            raise LifeboatError("command_failed", f"{self.notice}the command came back with {ending}: {printed[-2000:]}")
        return self
