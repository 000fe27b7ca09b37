"""The Inspect AI sandbox `lifeboat`."""

from __future__ import annotations

import errno
import functools
import logging
import re
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Literal, cast, overload

from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_compose_yaml,
    is_dockerfile,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict

from . import _harness
from ._async import AsyncClient
from ._errors import Interrupted, LifeboatError
from ._inspect_faults import Faults, is_in_models_tool, is_scoring
from ._local import server_for_harness
from ._runtime import AsyncRuntime
from ._types import Observation, RuntimeSpec

# The program that Inspect puts in a sandbox for its tools. They show the model nothing of its stderr.
_TOOL_SERVICE = "/inspect-sandbox-tools"
_SESSION_REQUEST = re.compile(r'"method":\s*"bash_session')


class LifeboatConfig(BaseModel):
    """A runtime's settings. With no `image`, `build` or `checkpoint` it gets the server's default image."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    image: str | None = None
    build: str | None = None
    """A build context on this machine."""
    dockerfile: str = "Dockerfile"
    build_args: dict[str, str] = {}
    checkpoint: str | None = None
    as_docker: bool = True
    env: dict[str, str] = {}
    user: str | None = None
    working_dir: str | None = None
    persist: list[str] = []
    memory_mb: int | None = None
    cpus: float | None = None
    pids: int | None = None
    network: Literal["bridge", "none"] = "none"
    """None by default, as in Inspect's own sandbox."""
    read_only: bool = False
    runtime_class: str | None = None
    labels: dict[str, str] = {}
    ttl_seconds: float | None = _harness.TTL_SECONDS

    def __hash__(self) -> int:
        return hash((self.image, self.build, self.checkpoint))


def _is_compose(config: SandboxEnvironmentConfigType | None) -> bool:
    if isinstance(config, str):
        return is_compose_yaml(config) or config.lower().endswith((".yaml", ".yml"))
    return isinstance(config, ComposeConfig)


def _settings(config: SandboxEnvironmentConfigType | None) -> LifeboatConfig:
    if config is None or isinstance(config, LifeboatConfig):
        return config or LifeboatConfig()
    if not isinstance(config, str):
        raise TypeError(f"the lifeboat sandbox cannot be configured with a {type(config).__name__}")
    if is_dockerfile(config):
        return LifeboatConfig(build=str(Path(config).parent), dockerfile=Path(config).name)
    return LifeboatConfig(image=config)


def _task_folder(folder: Path) -> Path:
    """The outermost Python package that holds the folder, since a suite's tasks share files; else the folder itself."""
    packages = [each for each in (folder, *folder.parents) if (each / "__init__.py").is_file()]
    return packages[-1] if packages else folder


async def _create(client: AsyncClient, settings: LifeboatConfig, labels: dict[str, str]) -> AsyncRuntime:
    spec = cast(RuntimeSpec, settings.model_dump(exclude={"build", "dockerfile", "build_args"}))
    spec["labels"] = labels | settings.labels
    if settings.as_docker and not settings.checkpoint:
        spec["container"] = {"command": _harness.IDLE_COMMAND}
    if settings.build:
        spec["image"] = await client.build(settings.build, dockerfile=settings.dockerfile, args=settings.build_args)
    return await client.create(**spec)


async def _up(
    client: AsyncClient, config: str | ComposeConfig, metadata: dict[str, str], labels: dict[str, str]
) -> dict[str, AsyncRuntime]:
    """The default service comes first."""
    if isinstance(config, str):
        file, folder = config, Path(config).resolve().parent
    else:
        file, folder = config.model_dump(mode="json", exclude_none=True, by_alias=True), Path.cwd()
    variables = {f"SAMPLE_METADATA_{name.replace(' ', '_').upper()}": str(value) for name, value in metadata.items()}
    plan = await client.read_compose(file, folder=folder, root=_task_folder(folder), variables=variables)
    names = list(plan["project"]["services"])
    default = plan["project"]["main"] or (names[0] if len(names) == 1 else None)
    if not default:
        raise ValueError("no service is the default one; name it `default`, or give it `x-default: true`")
    for note in plan["notes"]:
        _warn_once(note)
    project = await client.up(plan, labels=labels, ttl_seconds=_harness.TTL_SECONDS)
    return {default: project.main} | project.services


@functools.cache
def _warn_once(note: str) -> None:
    logging.getLogger(__name__).warning(note)


@sandboxenv(name="lifeboat")
class LifeboatSandbox(SandboxEnvironment):
    """One runtime for each service of each sample."""

    def __init__(self, client: AsyncClient, runtime: AsyncRuntime, faults: Faults | None = None) -> None:
        super().__init__()
        self.client = client
        self.runtime = runtime
        self._faults = faults or Faults()
        self._has_session = False
        self._session_loss: Interrupted | None = None

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return ComposeConfig(**config) if "services" in config else LifeboatConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        labels = _harness.labels("inspect", task=task_name)
        client = AsyncClient(*server_for_harness())
        try:
            if _is_compose(config):
                runtimes = await _up(client, cast("str | ComposeConfig", config), metadata, labels)
            else:
                runtimes = {"default": await _create(client, _settings(config), labels)}
            for note in (await next(iter(runtimes.values())).info()).notes:
                _warn_once(note)
        except BaseException:
            await client.close()
            raise
        faults = Faults()
        return {name: cls(client, runtime, faults) for name, runtime in runtimes.items()}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        default = next(iter(environments.values())).as_type(cls)
        async with default.client:
            if not interrupted and (seen := await _harness.last_look(default.runtime)):
                default._faults.record(seen)
            # The other services go with it.
            await default.runtime.delete()
        if not interrupted:
            default._faults.conclude()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """`id` is the label `run`. Without it, every runtime that Inspect made on this server goes."""
        async with AsyncClient() as client:
            deleted = await client.delete_labelled(f"run={id}" if id else "harness=inspect")
        print(f"Deleted {len(deleted)} Lifeboat runtimes.")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, _harness.MAX_OUTPUT_BYTES)
        is_tool_service = bool(cmd) and cmd[0].endswith(_TOOL_SERVICE)
        is_session = is_tool_service and isinstance(input, str) and bool(_SESSION_REQUEST.search(input))
        with self._inspect_errors():
            # As under Docker, a command goes on when the sample's time is up.
            seen = await self.runtime.exec(
                cmd,
                stdin=input,
                cwd=cwd or None,
                env=env,
                user=user,
                timeout=timeout,
                outlives_call=True,
                max_output_bytes=limit,
            )
        loss = self._note(seen)
        if is_session and self._session_loss:
            # No tool error would help: the model can never reach its session again.
            raise self._session_loss
        self._has_session |= is_session
        if loss and (seen.status == "interrupted" or is_tool_service or not is_in_models_tool()):
            raise SandboxUnavailableError(str(loss)) from loss
        if seen.status == "timed_out":
            printed = seen.notice + seen.stderr + seen.stdout
            raise SandboxTimeoutError(f"the command timed out after {timeout} s", printed, reason="command")
        with self._inspect_errors():
            code, preface = _harness.ending(seen)
        if seen.error and seen.error.code == "permission_denied":
            raise PermissionError(errno.EACCES, preface.strip())
        # The notice goes to stderr, which Inspect's tools show the model, and which no caller parses.
        stderr = preface + seen.stderr
        if seen.truncated:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stderr + seen.stdout)
        return ExecResult(success=code == 0, returncode=code, stdout=seen.stdout, stderr=stderr)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        info = await self.runtime.info()
        if user:
            words = ["docker", "exec", "-it", "--user", user, info.container_id, "bash", "-l"]
        else:
            words = ["lifeboat", "shell", "--url", self.client.url, info.id]
        return SandboxConnection(type="lifeboat", command=shlex.join(words), container=info.container_id)

    def _note(self, seen: Observation) -> Interrupted | None:
        """Returns the outcome's loss. During scoring, it raises an earlier one that the model never saw."""
        earlier = self._faults.unseen()
        loss = self._faults.note(seen)
        own = [recovery for recovery in seen.recoveries if not recovery.service]
        if self._has_session and any("processes" in recovery.lost for recovery in own):
            self._session_loss = loss
        if earlier and is_scoring():
            raise SandboxUnavailableError(str(earlier)) from earlier
        return loss

    @contextmanager
    def _inspect_errors(self) -> Iterator[None]:
        try:
            yield
        except LifeboatError as error:
            if error.code == "unknown_user":
                raise SandboxUserUnsupportedError(error.detail) from error
            if error.code in ("invalid_request", "invalid_argument", "too_large"):
                # As `subprocess` and `open` refuse such arguments.
                raise ValueError(error.detail.replace("holds a NUL character", "embedded null byte")) from error
            fault = self._faults.note_error(Interrupted(error.code, error.detail))
            # With the server away or recovery exhausted, a model that is told can do nothing but fail.
            raise (fault if is_in_models_tool() else SandboxUnavailableError(str(error))) from error

    @asynccontextmanager
    async def _transferring(self) -> AsyncIterator[None]:
        """What was read, or was found missing, counts only if nothing was lost before."""
        try:
            with self._inspect_errors():
                yield
        except OSError:
            await self._check_for_loss()
            raise
        await self._check_for_loss()

    async def _check_for_loss(self) -> None:
        with self._inspect_errors():
            seen = await _harness.catch_up(self.runtime)
        if loss := self._note(seen):
            raise SandboxUnavailableError(str(loss)) from loss

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        async with self._transferring():
            await self.runtime.write_file(file, contents, user=user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            async with self._transferring():
                content = await self.runtime.read_file(file, user=user, max_bytes=limit)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from error
            raise
        return content.decode() if text else content
