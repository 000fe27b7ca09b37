"""The Harbor environment `lifeboat.harbor:LifeboatEnvironment`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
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
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ResourceMode
from pydantic import Field

from . import _harness
from ._async import AsyncClient
from ._errors import LifeboatError
from ._harbor_faults import Faults, RuntimeRequestError, is_called_by_harbor
from ._local import server_for_harness
from ._project import AsyncProject
from ._runtime import AsyncRuntime
from ._types import Json

__all__ = ["LifeboatEnvironment", "LifeboatOptions", "RuntimeRequestError"]

_MAIN = "main"
# Harbor's folders, by the names under which a task's Compose file may mount them in other services.
_LOGS = {"VERIFIER_LOGS": "/logs/verifier", "AGENT_LOGS": "/logs/agent", "ARTIFACTS": "/logs/artifacts"}
# The errors that come of what was asked, and would come again.
_CALLERS_FAULTS = {"invalid_request", "invalid_argument", "too_large", "unknown_user", "unsupported"}


def _allowlist(policy: NetworkPolicy) -> list[str]:
    return ["@public"] if policy.network_mode == NetworkMode.PUBLIC else list(policy.allowed_hosts)


class LifeboatOptions(EnvironmentOptions):
    """What `--ek` takes."""

    url: str | None = Field(default=None, description="The server; LIFEBOAT_URL if absent.")
    labels: dict[str, str] = Field(default={}, description="More labels for each runtime.")
    persist: list[str] = Field(default=[], description="Folders of the main service to keep in volumes.")
    runtime_class: str | None = Field(default=None, description="An OCI runtime, such as runsc.")
    ttl_seconds: float | None = Field(default=_harness.TTL_SECONDS, description="An unused trial's lifetime.")


def _literal(text: str) -> str:
    return text.replace("$", "$$")


class LifeboatEnvironment(BaseEnvironment):
    """One project for each trial, of the same Compose files as Harbor's Docker environment would use."""

    options_model = LifeboatOptions
    options: LifeboatOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._started: tuple[AsyncClient, AsyncProject] | None = None
        self._faults = Faults()
        # The services whose way out is an allowlist.
        self._listed: set[str] = set()

    @staticmethod
    def type() -> str:
        return "lifeboat"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        # Whether there are GPUs, or allowlists, is for the server to say.
        return EnvironmentCapabilities(
            disable_internet=True,
            docker_compose=True,
            gpus=True,
            dynamic_network_policy=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
            network_allowlist_ipv4_cidrs=True,
            network_allowlist_ipv6_cidrs=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    @property
    def project(self) -> AsyncProject:
        if not self._started:
            raise RuntimeError("the Lifeboat environment has not been started")
        return self._started[1]

    @property
    def runtime(self) -> AsyncRuntime:
        return self.project.main

    @property
    def _compose_files(self) -> list[Path]:
        own = self.environment_dir / COMPOSE_FILE_NAME
        return ([own] if own.exists() else []) + self.extra_docker_compose_paths

    @property
    def _uses_compose(self) -> bool:
        return bool(self._compose_files)

    def _validate_definition(self) -> None:
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )

    async def start(self, force_build: bool) -> None:
        client = AsyncClient(*server_for_harness(self.options.url))
        try:
            self._started = client, await self._up(client, force_build)
        except BaseException:
            await client.close()
            raise
        for note in (await self.runtime.info()).notes:
            self.logger.warning(note)
        prepared = await self.exec(self._ensure_dirs_command(list(_LOGS.values())), cwd="/", user="root")
        if prepared.return_code:
            raise RuntimeError(f"could not make Harbor's folders: {prepared.stdout}{prepared.stderr}")
        await self._upload_environment_dir_after_start()

    async def _up(self, client: AsyncClient, force_build: bool) -> AsyncProject:
        folder = self.environment_dir.resolve()
        plan = await client.read_compose(
            self._defaults(force_build),
            *self._compose_files,
            {"services": {_MAIN: {"volumes": self._host_mounts}}},
            folder=folder,
            root=folder.parent,
            main=_MAIN,
            variables=self._compose_variables(),
        )
        for note in plan["notes"]:
            self.logger.warning(note)
        self._adapt(plan["project"])
        labels = _harness.labels("harbor", task=self.environment_name, trial=self.session_id) | self.options.labels
        try:
            return await client.up(
                plan,
                labels=labels,
                ttl_seconds=self.options.ttl_seconds,
                force_build=force_build,
                on_log=self.logger.debug,
            )
        except LifeboatError as error:
            if error.code == "engine_refused" and plan["builds"]:
                raise SandboxBuildFailedError(error.detail) from error
            raise

    def _defaults(self, force_build: bool) -> Json:
        """What a task's own Compose file is laid over."""
        image = self.task_env_config.docker_image
        is_prebuilt = should_use_prebuilt_docker_image(self.environment_dir, docker_image=image, force_build=force_build)
        main: Json = {"image": _literal(image)} if is_prebuilt else {"build": "."}
        main["command"] = ["sh", "-c", "sleep infinity"]
        main["cpus"] = self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT)
        if memory := self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT):
            main["mem_limit"] = f"{memory}m"
        if self._effective_gpus:
            main["gpus"] = [{"count": self._effective_gpus}]
        if not self._uses_compose:
            main["network_mode"] = "bridge"
        return {"services": {_MAIN: main}, "volumes": dict.fromkeys(_LOGS)}

    def _compose_variables(self) -> dict[str, str]:
        config = self.task_env_config
        own = {
            "CONTEXT_DIR": self.environment_dir.resolve(),
            "MAIN_IMAGE_NAME": "harbor-main",
            "PREBUILT_IMAGE_NAME": config.docker_image,
            "CPUS": config.cpus,
            "MEMORY": config.memory_mb and f"{config.memory_mb}M",
        }
        for name, path in _LOGS.items():
            own |= {f"HOST_{name}_PATH": name, f"ENV_{name}_PATH": path}
        return self._startup_env() | {name: str(value) for name, value in own.items() if value}

    def _adapt(self, project: Json) -> None:
        main = project["services"][_MAIN]
        main["runtime"]["env"] |= self._startup_env()
        main["runtime"]["persist"] += self.options.persist
        mounted = {mount["volume"] for service in project["services"].values() for mount in service["volumes"]}
        for name, path in _LOGS.items():
            if name in mounted and not any(mount["path"] == path for mount in main["volumes"]):
                main["volumes"].append({"volume": name, "path": path})
        for service in project["services"].values():
            service["runtime"]["runtime_class"] = self.options.runtime_class or service["runtime"]["runtime_class"]
        self._confine(project)

    def _confine(self, project: Json) -> None:
        policy = self.network_policy
        needs_list = self._network_is_allowlist or any(phase != policy for phase in self._phase_network_policies)
        for name, service in project["services"].items():
            open_networks = [it for it in service["networks"] if not project["networks"][it]["internal"]]
            if needs_list and (open_networks if service["networks"] else service["runtime"]["network"] != "none"):
                service["runtime"]["network"] = {"allow": _allowlist(policy)}
                self._listed.add(name)
            elif self._network_disabled:
                service["runtime"]["network"] = "none"
        for network in project["networks"].values():
            network["internal"] |= needs_list or self._network_disabled

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        if not self._listed and network_policy not in self._phase_network_policies:
            raise ValueError("the task did not declare this network policy for any of its phases")
        for name in self._listed:
            await self.project.services[name].set_network(_allowlist(network_policy))

    async def stop(self, delete: bool) -> None:
        if not self._started:
            return
        (client, project), self._started = self._started, None
        async with client:
            if seen := await _harness.last_look(project.main):
                self._faults.recoveries += seen.recoveries
            self._faults.conclude(self.trial_paths.trial_dir)
            if delete:
                await project.delete()
            else:
                self.logger.info(f"The Lifeboat project {project.id} is kept")

    async def stop_service(self, service: str) -> None:
        with self._faults_as_errors(by_harbor=True):
            await self._service(service).stop()

    def _service(self, name: str | None) -> AsyncRuntime:
        if (name or _MAIN) not in self.project.services:
            raise ValueError(f"the task has no service {name!r}")
        return self.project.services[name or _MAIN]

    @contextmanager
    def _faults_as_errors(self, by_harbor: bool) -> Iterator[None]:
        try:
            yield
        except LifeboatError as error:
            if error.code in _CALLERS_FAULTS or isinstance(error, RuntimeRequestError):
                raise
            self._faults.note_error(error)
            self._faults.raise_unhandled(by_harbor)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        cwd = cwd or self.task_env_config.workdir
        env = self._merge_env(env)
        return await self._run(self.runtime, ["bash", "-c", command], cwd, env, timeout_sec, self._resolve_user(user))

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if self.is_main_service(service):
            return await self.exec(command, cwd, env, timeout_sec, user)
        return await self._run(self._service(service), ["sh", "-c", command], cwd, env, timeout_sec, user)

    async def _run(
        self,
        runtime: AsyncRuntime,
        argv: list[str],
        cwd: str | None,
        env: dict[str, str] | None,
        timeout_sec: int | None,
        user: str | int | None,
    ) -> ExecResult:
        by_harbor = is_called_by_harbor()
        self._faults.before_command(by_harbor)
        with self._faults_as_errors(by_harbor):
            # As with `docker compose exec`, the streams are one, and a command goes on when nobody waits for it.
            seen = await runtime.exec(
                argv,
                cwd=cwd or None,
                env=env,
                user=None if user is None else str(user),
                merge_output=True,
                timeout=timeout_sec or None,
                on_timeout="keep",
                outlives_call=True,
                max_output_bytes=_harness.MAX_OUTPUT_BYTES,
            )
            if seen.notice:
                self.logger.warning(seen.notice.strip())
            self._faults.note(seen)
            self._faults.raise_unhandled(by_harbor)
            if seen.status == "running":
                # What Harbor's own environments raise. A `TimeoutError` would pass for the end of the agent's time.
                raise RuntimeError(f"{seen.notice}Command timed out after {timeout_sec} seconds")
            code, preface = _harness.ending(seen)
        if callback := self._output_callback():
            for text, stream in (seen.stdout, "stdout"), (preface, "stderr"):
                if text:
                    await callback(text, stream)
        # The notice goes to stderr, because Harbor parses the stdout of its own commands.
        return ExecResult(stdout=seen.stdout, stderr=preface, return_code=code)

    @asynccontextmanager
    async def _downloading(self, service: str | None) -> AsyncIterator[AsyncRuntime]:
        """What was read, or was found missing, counts only if no file was lost before."""
        by_harbor = is_called_by_harbor()
        runtime = self._service(service)
        with self._faults_as_errors(by_harbor):
            try:
                yield runtime
            except OSError:
                await self._check_files(runtime, by_harbor)
                raise
            await self._check_files(runtime, by_harbor)

    async def _check_files(self, runtime: AsyncRuntime, by_harbor: bool) -> None:
        seen = await _harness.catch_up(runtime)
        self._faults.note(seen)
        if any(set(recovery.lost) - {"processes"} for recovery in seen.recoveries):
            self._faults.raise_unhandled(by_harbor)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        with self._faults_as_errors(is_called_by_harbor()):
            await self.runtime.upload(source_path, target_path, user="0:0")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.upload_file(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        async with self._downloading(service) as runtime:
            await runtime.download_file(source_path, target_path, user="0:0")

    async def service_download_dir(self, source_dir: str, target_dir: Path | str, *, service: str | None = None) -> None:
        async with self._downloading(service) as runtime:
            await runtime.download_dir(source_dir, target_dir, user="0:0", filter=transfer_tar_filter)
