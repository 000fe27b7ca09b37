"""The Inspect AI sandbox `lifeboat`."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, cast, overload

from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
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

from . import _compose, _harness
from ._async import AsyncClient, AsyncRuntime
from ._errors import LifeboatError
from ._types import RuntimeSpec


class LifeboatConfig(BaseModel):
    """A runtime's settings. With no `image`, `build` or `checkpoint` it gets the server's default image."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    image: str | None = None
    build: str | None = None
    """A build context on this machine."""
    dockerfile: str = "Dockerfile"
    build_args: dict[str, str] = {}
    checkpoint: str | None = None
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


def _resolve(config: SandboxEnvironmentConfigType | None, metadata: dict[str, Any]) -> tuple[str, LifeboatConfig]:
    """The sandbox's name and settings."""
    if config is None or isinstance(config, LifeboatConfig):
        return "default", config or LifeboatConfig()
    if isinstance(config, ComposeConfig):
        name, settings = _compose.translate(config.model_dump(exclude_none=True, by_alias=True), Path(), metadata)
    elif not isinstance(config, str):
        raise TypeError(f"the lifeboat sandbox cannot be configured with a {type(config).__name__}")
    elif is_dockerfile(config):
        name, settings = "default", {"build": str(Path(config).parent), "dockerfile": Path(config).name}
    elif is_compose_yaml(config) or config.lower().endswith((".yaml", ".yml")):
        name, settings = _compose.translate(_compose.read(Path(config)), Path(config).parent, metadata)
    else:
        name, settings = "default", {"image": config}
    return name, LifeboatConfig(**settings)


@contextmanager
def _inspect_errors() -> Iterator[None]:
    try:
        yield
    except LifeboatError as error:
        if error.code == "unknown_user":
            raise SandboxUserUnsupportedError(error.detail) from error
        if error.code in ("invalid_request", "invalid_argument", "too_large"):
            # As `subprocess` and `open` refuse such arguments.
            raise ValueError(error.detail.replace("holds a NUL character", "embedded null byte")) from error
        raise SandboxUnavailableError(str(error)) from error


@sandboxenv(name="lifeboat")
class LifeboatSandbox(SandboxEnvironment):
    """One runtime for each sample."""

    def __init__(self, client: AsyncClient, runtime: AsyncRuntime) -> None:
        super().__init__()
        self.client = client
        self.runtime = runtime

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return LifeboatConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        name, settings = _resolve(config, metadata)
        spec = cast(RuntimeSpec, settings.model_dump(exclude={"build", "dockerfile", "build_args"}))
        spec["labels"] = _harness.labels("inspect", task=task_name) | settings.labels
        client = AsyncClient()
        try:
            if settings.build:
                spec["image"] = await client.build(
                    settings.build, dockerfile=settings.dockerfile, args=settings.build_args
                )
            return {name: cls(client, await client.create(**spec))}
        except BaseException:
            await client.close()
            raise

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            sandbox = environment.as_type(cls)
            async with sandbox.client:
                await sandbox.runtime.delete()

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
        with _inspect_errors():
            seen = await self.runtime.exec(
                cmd, stdin=input, cwd=cwd or None, env=env, user=user, timeout=timeout, max_output_bytes=limit
            )
            if seen.status == "timed_out":
                printed = seen.notice + seen.stderr + seen.stdout
                raise SandboxTimeoutError(f"the command timed out after {timeout} s", printed, reason="command")
            code, preface = _harness.ending(seen)
        if seen.error and seen.error.code == "permission_denied":
            raise PermissionError(errno.EACCES, preface.strip())
        # The notice goes to stderr, which Inspect's tools show the model, and which no caller parses.
        stderr = preface + seen.stderr
        if seen.truncated:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stderr + seen.stdout)
        return ExecResult(success=code == 0, returncode=code, stdout=seen.stdout, stderr=stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _inspect_errors():
            await self.runtime.write_file(file, contents, user=user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            with _inspect_errors():
                content = await self.runtime.read_file(file, user=user, max_bytes=limit)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from error
            raise
        return content.decode() if text else content
