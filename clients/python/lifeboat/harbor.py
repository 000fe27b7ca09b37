"""The Harbor environment `lifeboat.harbor:LifeboatEnvironment`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult, SandboxBuildFailedError, transfer_tar_filter
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.trial.config import ResourceMode
from pydantic import Field

from . import _harness
from ._async import AsyncClient, AsyncRuntime
from ._errors import LifeboatError

# Harbor's own folders. Were they lost with a container, the trial would score 0 through no fault of the agent's.
_KEPT_PATHS = ["/logs", "/solution", "/tests"]


class LifeboatOptions(EnvironmentOptions):
    """What `--ek` takes."""

    url: str | None = Field(default=None, description="The server; LIFEBOAT_URL if absent.")
    labels: dict[str, str] = Field(default={}, description="More labels for each runtime.")
    persist: list[str] = Field(default=[], description="More folders that outlive a removed container.")
    runtime_class: str | None = Field(default=None, description="An OCI runtime, such as runsc.")
    ttl_seconds: float | None = Field(default=_harness.TTL_SECONDS, description="When a forgotten runtime is deleted.")


class LifeboatEnvironment(BaseEnvironment):
    """One runtime for each trial."""

    options_model = LifeboatOptions
    options: LifeboatOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._started: tuple[AsyncClient, AsyncRuntime] | None = None

    @staticmethod
    def type() -> str:
        return "lifeboat"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(disable_internet=True)

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    @property
    def runtime(self) -> AsyncRuntime:
        if not self._started:
            raise RuntimeError("the Lifeboat environment has not been started")
        return self._started[1]

    def _validate_definition(self) -> None:
        if (self.environment_dir / COMPOSE_FILE_NAME).exists():
            raise ValueError(f"Lifeboat runs no side services, so it cannot run a task with a {COMPOSE_FILE_NAME}")
        if self._host_mounts:
            targets = ", ".join(mount["target"] for mount in self._host_mounts)
            raise ValueError(f"Lifeboat has no host mounts, and these were asked for: {targets}")
        require_agent_environment_definition(self.environment_dir, docker_image=self.task_env_config.docker_image)

    async def start(self, force_build: bool) -> None:
        client = AsyncClient(self.options.url)
        try:
            runtime = await client.create(
                image=await self._image(client, force_build),
                env=self._startup_env(),
                working_dir=self.task_env_config.workdir,
                persist=_KEPT_PATHS + self.options.persist,
                cpus=self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT),
                memory_mb=self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT),
                network="none" if self._network_disabled else "bridge",
                runtime_class=self.options.runtime_class,
                labels=_harness.labels("harbor", task=self.environment_name, trial=self.session_id)
                | self.options.labels,
                ttl_seconds=self.options.ttl_seconds,
            )
        except BaseException:
            await client.close()
            raise
        self._started = client, runtime
        folders = ["/logs/agent", "/logs/verifier", "/logs/artifacts", *self._mount_targets(writable_only=True)]
        prepare = ["bash", "-c", self._ensure_dirs_command(folders)]
        (await runtime.exec(prepare, user="root", replay="always")).check()
        await self._upload_environment_dir_after_start()

    async def _image(self, client: AsyncClient, force_build: bool) -> str | None:
        named: str | None = self.task_env_config.docker_image
        if should_use_prebuilt_docker_image(self.environment_dir, docker_image=named, force_build=force_build):
            return named
        try:
            return await client.build(self.environment_dir, on_log=self.logger.debug)
        except LifeboatError as error:
            if error.code == "engine_refused":
                raise SandboxBuildFailedError(error.detail) from error
            raise

    async def stop(self, delete: bool) -> None:
        if not self._started:
            return
        (client, runtime), self._started = self._started, None
        async with client:
            if delete:
                await runtime.delete()
            else:
                self.logger.info(f"The Lifeboat runtime {runtime.id} is kept")

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user = self._resolve_user(user)
        seen = await self.runtime.exec(
            ["bash", "-c", command],
            cwd=cwd or None,
            env=self._merge_env(env),
            timeout=timeout_sec or None,
            user=None if user is None else str(user),
            max_output_bytes=_harness.MAX_OUTPUT_BYTES,
        )
        if seen.notice:
            self.logger.warning(seen.notice.strip())
        if seen.status == "timed_out":
            # What Harbor's own environments raise. A `TimeoutError` would pass for the end of the agent's time.
            raise RuntimeError(f"{seen.notice}Command timed out after {timeout_sec} seconds")
        code, preface = _harness.ending(seen)
        # The notice goes to stderr, because Harbor parses the stdout of its own commands.
        stderr = preface + seen.stderr
        if callback := self._output_callback():
            if seen.stdout:
                await callback(seen.stdout, "stdout")
            if stderr:
                await callback(stderr, "stderr")
        return ExecResult(stdout=seen.stdout, stderr=stderr, return_code=code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self.runtime.upload(source_path, target_path, user="root")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.runtime.upload(source_dir, target_dir, user="root")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.runtime.download_file(source_path, target_path, user="root")

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.runtime.download_dir(source_dir, target_dir, user="root", filter=transfer_tar_filter)
