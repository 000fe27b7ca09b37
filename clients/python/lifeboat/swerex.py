"""The SWE-ReX deployment `lifeboat.swerex.LifeboatDeployment`.

`python -m lifeboat.swerex` is `sweagent`, with Lifeboat in the place of Docker.
"""

from __future__ import annotations

import logging
from typing import Any

from swerex.deployment.abstract import AbstractDeployment
from swerex.deployment.config import DockerDeploymentConfig
from swerex.deployment.hooks.abstract import CombinedDeploymentHook, DeploymentHook
from swerex.exceptions import DeploymentNotStartedError
from swerex.runtime.abstract import IsAliveResponse
from swerex.runtime.remote import RemoteRuntime
from swerex.utils.log import get_logger
from typing_extensions import Unpack

from . import _harness
from ._async import AsyncClient
from ._local import server_for_harness
from ._types import RuntimeSpec


class LifeboatDeployment(AbstractDeployment):
    """One runtime, from `start` to `stop`. It takes a runtime's settings, such as `image`."""

    def __init__(self, *, logger: logging.Logger | None = None, **spec: Unpack[RuntimeSpec]) -> None:
        self.logger = logger or get_logger("rex-deploy")
        self._spec: RuntimeSpec = {"as_docker": True, "ttl_seconds": _harness.TTL_SECONDS, **spec}
        self._spec["labels"] = _harness.labels("swe-rex") | spec.get("labels", {})
        if self._spec["as_docker"] and not spec.get("checkpoint"):
            self._spec["container"] = {"command": _harness.IDLE_COMMAND} | spec.get("container", {})
        self._hooks = CombinedDeploymentHook()
        self._runtime: RemoteRuntime | None = None
        self.runtime_id: str | None = None

    def add_hook(self, hook: DeploymentHook) -> None:
        self._hooks.add_hook(hook)

    @property
    def runtime(self) -> RemoteRuntime:
        if not self._runtime:
            raise DeploymentNotStartedError()
        return self._runtime

    async def is_alive(self, *, timeout: float | None = None) -> IsAliveResponse:
        return await self.runtime.is_alive(timeout=timeout)

    # SWE-agent makes each call on an event loop of its own, so no client is kept between them.
    async def start(self) -> None:
        await self.stop()
        self._hooks.on_custom_step("Starting a Lifeboat runtime")
        async with AsyncClient(*server_for_harness()) as client:
            info = await (await client.create(**self._spec)).info()
        for note in info.notes:
            self.logger.warning(note)
        self.runtime_id = info.id
        self._runtime = RemoteRuntime(host=f"{client.url}/r/{info.id}", auth_token=info.key, logger=self.logger)

    async def stop(self) -> None:
        if self.runtime_id:
            async with AsyncClient(*server_for_harness()) as client:
                await client.delete(self.runtime_id)
        self.runtime_id = self._runtime = None


def _deploy(config: DockerDeploymentConfig) -> AbstractDeployment:
    if config.docker_args:
        raise ValueError(f"Lifeboat takes no `docker_args`, and got {config.docker_args}")
    container: dict[str, Any] = {"platform": config.platform} if config.platform else {}
    return LifeboatDeployment(image=config.image, container=container)


class LifeboatDeploymentConfig(DockerDeploymentConfig):
    """For SWE-agent, which takes only SWE-ReX's own kinds of settings, and gives each instance's `image` to this one."""

    def get_deployment(self) -> AbstractDeployment:
        return _deploy(self)


if __name__ == "__main__":
    from sweagent.run.run import main

    DockerDeploymentConfig.get_deployment = _deploy
    main()
