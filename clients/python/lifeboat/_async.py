"""The client. Everything is written once, for `await`; `_blocking` only waits for it."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import httpx
from anyio.to_thread import run_sync
from typing_extensions import Self, Unpack

from . import _archives, _task_files
from ._agent import TOOLS, Approval, AsyncAgent
from ._archives import StrPath
from ._calls import chunks, delete_if_any, every_page, given, keyed
from ._errors import LifeboatError
from ._http import Http, json_lines
from ._project import AsyncProject, create_project
from ._runtime import AsyncRuntime, create_runtime
from ._types import CheckpointInfo, Json, PoolInfo, RuntimeInfo, RuntimeSpec


def _pool_path(name: str) -> str:
    # Dots too, since a name of nothing else would be taken for a step of the path.
    return "/api/pools/" + quote(name, safe="").replace(".", "%2E")


class AsyncClient:
    """`url` and `api_key` default to `LIFEBOAT_URL` and `LIFEBOAT_API_KEY`.

    A request that meets a passing failure is sent again for up to `patience` seconds, and takes effect once.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None, *, patience: float = 120) -> None:
        self._http = Http(url, api_key, patience)
        self.url = self._http.url

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. Runtimes live on."""
        await self._http.close()

    async def create(self, *, idempotency_key: str | None = None, **spec: Unpack[RuntimeSpec]) -> AsyncRuntime:
        """Returns once the runtime can run an action. With `checkpoint` it is a fork."""
        return await create_runtime(self._http, spec, idempotency_key)

    async def get(self, runtime_id: str) -> AsyncRuntime:
        return AsyncRuntime(self._http, await self._http.call("GET", f"/api/runtimes/{uuid.UUID(runtime_id)}"))

    async def agent(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        runtime_id: str | None = None,
        tools: Sequence[str] = TOOLS,
        budget: float | None = None,
        approval: Approval = "never",
        idempotency_key: str | None = None,
    ) -> AsyncAgent:
        """An agent on that runtime, or else on one of its own. `budget` is in US dollars, for all its runs."""
        llm = given({"model": model, "api_key": api_key, "base_url": base_url})
        request: Json = {"runtime_id": runtime_id} if runtime_id else {"runtime": {}}
        request |= {"agent": {"llm": llm, "tools": [{"name": name} for name in tools]}, "max_budget_per_task": budget}
        made = await self._http.call("POST", "/api/conversations", json=request, headers=keyed(idempotency_key))
        agent = AsyncAgent(self._http, made)
        if approval != "never":
            await agent.set_approval(approval)
        return agent

    async def get_agent(self, conversation_id: str) -> AsyncAgent:
        return AsyncAgent(self._http, await self._http.call("GET", f"/api/conversations/{uuid.UUID(conversation_id)}"))

    async def runtimes(self, label: str | None = None) -> list[RuntimeInfo]:
        """`label` is `name=value`, or `name` for any value."""
        return list(map(RuntimeInfo.parse, await every_page(self._http, "/api/runtimes", {"label": label})))

    async def delete(self, runtime_id: str) -> None:
        """It is no error if the runtime is gone."""
        await delete_if_any(self._http, f"/api/runtimes/{uuid.UUID(runtime_id)}")

    async def delete_labelled(self, label: str) -> list[str]:
        """Deletes every runtime with the label, and returns their ids."""
        return list((await self._http.call("DELETE", "/api/runtimes", params={"label": label}))["deleted"])

    async def checkpoints(self, label: str | None = None) -> list[CheckpointInfo]:
        """`label` is as for `runtimes`."""
        return list(map(CheckpointInfo.parse, await every_page(self._http, "/api/checkpoints", {"label": label})))

    async def delete_checkpoint(self, checkpoint_id: str) -> None:
        await delete_if_any(self._http, f"/api/checkpoints/{uuid.UUID(checkpoint_id)}")

    async def keep_pool(self, name: str, size: int, **spec: Unpack[RuntimeSpec]) -> PoolInfo:
        """Has `size` containers kept started for creations with this `spec`. They are started in the background."""
        return PoolInfo.parse(await self._http.call("PUT", _pool_path(name), json={"size": size, "runtime": spec}))

    async def pools(self) -> list[PoolInfo]:
        return list(map(PoolInfo.parse, (await self._http.call("GET", "/api/pools"))["items"]))

    async def delete_pool(self, name: str) -> None:
        await delete_if_any(self._http, _pool_path(name))

    async def pull(self, image: str) -> None:
        """Does nothing if the engine has the image."""
        await self._http.call("POST", "/api/images/pull", json={"name": image})

    async def build(
        self,
        context: StrPath,
        *,
        dockerfile: StrPath = "Dockerfile",
        args: Mapping[str, str] | None = None,
        target: str | None = None,
        platform: str | None = None,
        force: bool = False,
        on_log: Callable[[str], object] | None = None,
    ) -> str:
        """Builds an image from a folder of this machine, unless that content is built already, and returns its name."""
        with tempfile.TemporaryFile() as archive:
            query = [("dockerfile", await run_sync(_archives.pack_context, context, dockerfile, archive))]
            query += [("arg", f"{name}={value}") for name, value in (args or {}).items()]
            query += given({"target": target, "platform": platform, "force": "true" if force else None}).items()

            async def attempt() -> str:
                async with self._http.stream("POST", "/api/images", params=query, content=chunks(archive)) as response:
                    async for update in json_lines(response):
                        if update["kind"] == "image":
                            return str(update["name"])
                        if update["kind"] == "log" and on_log:
                            on_log(update["text"])
                raise httpx.ReadError("the build's answer ended early")

            return await self._http.persist(attempt)

    async def read_compose(
        self,
        *files: StrPath | Json,
        folder: StrPath | None = None,
        root: StrPath | None = None,
        main: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Json:
        """Has the server read Compose files, or mappings like them, and returns a plan for `up`.

        Relative paths start at `folder`, which is the first file's unless set. They may not leave `root`, which is
        `folder` unless set. `variables` are added to this process's own.
        """
        request = _task_files.first_request(files, folder, root) | given({"main": main})
        while (answer := await self._http.call("POST", "/api/compose", json=request)).pop("kind") == "needs":
            await run_sync(_task_files.add_needs, request, answer, variables or {})
        return dict(answer)

    async def up(
        self,
        plan: Json,
        *,
        labels: dict[str, str] | None = None,
        ttl_seconds: float | None = None,
        force_build: bool = False,
        on_log: Callable[[str], object] | None = None,
    ) -> AsyncProject:
        """Builds and starts what `read_compose` planned, and returns once every service is ready."""
        spec = plan["project"] | given({"labels": labels, "ttl_seconds": ttl_seconds})
        spec["services"] = dict(spec["services"])
        for name, build in plan["builds"].items():
            try:
                image = await self._build_planned(build, force_build, on_log)
            except LifeboatError as error:
                raise type(error)(error.code, f"service `{name}`: {error.detail}") from error
            service = spec["services"][name]
            spec["services"][name] = service | {"runtime": service["runtime"] | {"image": image}}
        return await create_project(self._http, spec, plan["copies"])

    async def fork_project(
        self, checkpoint: str, *, labels: dict[str, str] | None = None, ttl_seconds: float | None = None
    ) -> AsyncProject:
        """A new project with the files of every service and volume. Entrypoints run again."""
        spec = given({"checkpoint": checkpoint, "labels": labels, "ttl_seconds": ttl_seconds})
        return await create_project(self._http, spec, [])

    async def _build_planned(self, build: Json, force: bool, on_log: Callable[[str], object] | None) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            dockerfile = Path(build["dockerfile"])
            if build["dockerfile_inline"]:
                dockerfile = Path(scratch, "Dockerfile")
                await run_sync(dockerfile.write_bytes, build["dockerfile_inline"].encode())
            return await self.build(
                build["context"],
                dockerfile=dockerfile,
                args=build["args"],
                target=build["target"],
                platform=build["platform"],
                force=force or build["force"],
                on_log=on_log,
            )
