"""Runtimes that share networks and volumes, and that start, fork and end together."""

from __future__ import annotations

import anyio
from typing_extensions import Self

from ._calls import delete_if_any, given, if_cancelled, keyed
from ._http import Http
from ._runtime import AsyncRuntime
from ._types import Json


class AsyncProject:
    """`services` has a runtime for each service, and `main` is one of them. As a context manager it deletes itself."""

    def __init__(self, http: Http, described: Json) -> None:
        self._http = http
        self.id: str = described["id"]
        self._path = f"/api/projects/{self.id}"
        self.services = {name: AsyncRuntime(http, info) for name, info in described["services"].items()}
        self.main = self.services[described["main"]]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    async def checkpoint(self, *, labels: dict[str, str] | None = None, ttl_seconds: float | None = None) -> str:
        """Saves every service and volume, and returns an id for `fork_project`."""
        request = given({"labels": labels, "ttl_seconds": ttl_seconds})
        return str((await self._http.call("POST", f"{self._path}/checkpoints", json=request, headers=keyed(None)))["id"])

    async def delete(self) -> None:
        """It is no error if the project is gone. It also works in a task that is being cancelled."""
        with anyio.CancelScope(shield=True):
            await delete_if_any(self._http, self._path)


async def create_project(http: Http, spec: Json, copies: list[Json]) -> AsyncProject:
    """It is always held at first, so that a caller who gives up during a slow start has an id to delete."""
    headers = keyed(None)

    async def send() -> Json:
        return dict(await http.call("POST", "/api/projects", json=spec | {"hold": True}, headers=headers))

    async def undo() -> None:
        await AsyncProject(http, await send()).delete()

    async with if_cancelled(undo):
        described = await send()
    project = AsyncProject(http, described)
    try:
        for copy in copies:
            if copy["kind"] == "file":
                await project.services[copy["service"]].upload(copy["source"], copy["path"], user="0:0")
            else:
                place = described["volumes"][copy["volume"]]
                await AsyncRuntime(http, {"id": place["runtime_id"]}).upload(copy["source"], place["path"], user="0:0")
        await http.call("POST", f"/api/projects/{project.id}/start")
    except BaseException:
        await project.delete()
        raise
    return project
