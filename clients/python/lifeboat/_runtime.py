"""One sandbox."""

from __future__ import annotations

import base64
import errno
import io
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import IO, Any, Literal

import anyio
import httpx
from anyio.to_thread import run_sync
from typing_extensions import Self, Unpack

from . import _archives
from ._archives import StrPath, TarFilter
from ._calls import chunks, delete_if_any, every_page, given, if_cancelled, keyed
from ._errors import LifeboatError
from ._http import Http
from ._process import AsyncProcess
from ._types import (
    ExecOptions,
    FileChange,
    FileEvent,
    Json,
    Migration,
    Observation,
    Point,
    ProcessOptions,
    PythonOptions,
    Rewound,
    RunOptions,
    RuntimeInfo,
    RuntimeSpec,
    Step,
)

# A dying container breaks a transfer off, and so, every time, does a file in a folder that cannot be read.
_TRANSFER_TRIES = 5


def _naming(point: Point | None, as_step: str = "step", as_action: str = "action_id") -> Json:
    return given({as_step if isinstance(point, int) else as_action: point})


def _span(at: Point | None, since: Point | None) -> Json:
    return _naming(at) | _naming(since, "since_step", "since")


async def create_runtime(http: Http, spec: Mapping[str, Any], idempotency_key: str | None) -> AsyncRuntime:
    headers = keyed(idempotency_key)

    async def send() -> AsyncRuntime:
        return AsyncRuntime(http, await http.call("POST", "/api/runtimes", json=given(spec), headers=headers))

    async def undo() -> None:
        await (await send()).delete()

    async with if_cancelled(undo):
        return await send()


class AsyncRuntime:
    """A sandbox that outlives its containers. As a context manager it deletes itself."""

    def __init__(self, http: Http, described: Json) -> None:
        self._http = http
        self.id: str = described["id"]
        self._path = f"/api/runtimes/{self.id}"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    async def info(self) -> RuntimeInfo:
        return RuntimeInfo.parse(await self._http.call("GET", self._path))

    async def delete(self) -> None:
        """It is no error if the runtime is gone. It also works in a task that is being cancelled."""
        with anyio.CancelScope(shield=True):
            await delete_if_any(self._http, self._path)

    async def stop(self) -> None:
        """Saves every file, and ends every process. The next action starts the container again."""
        await self._http.call("POST", f"{self._path}/stop")

    async def set_deadline(self, seconds: float | None, then: Literal["delete", "stop"] = "delete") -> None:
        """That many seconds from now it is deleted or stopped, even if it is in use. `None` takes the deadline away."""
        if seconds is None:
            await self._http.call("DELETE", f"{self._path}/deadline")
        else:
            await self._http.call("PUT", f"{self._path}/deadline", json={"seconds": seconds, "then": then})

    async def checkpoint(
        self,
        *,
        labels: dict[str, str] | None = None,
        ttl_seconds: float | None = None,
        idempotency_key: str | None = None,
    ) -> str:
        """Saves every file, and returns an id for `create(checkpoint=…)`. After `ttl_seconds` it is deleted."""
        request, headers = given({"labels": labels, "ttl_seconds": ttl_seconds}), keyed(idempotency_key)
        return str((await self._http.call("POST", f"{self._path}/checkpoints", json=request, headers=headers))["id"])

    async def set_network(self, allow: Sequence[str], credentials: Sequence[Json] | None = None) -> None:
        """Replaces the list of a runtime that was made with `network={"allow": […]}`, and its credentials if given."""
        if credentials is None:
            network = (await self._http.call("GET", self._path))["network"]
            credentials = network["credentials"] if isinstance(network, dict) else []
        await self._http.call("PUT", f"{self._path}/network", json={"allow": list(allow), "credentials": list(credentials)})

    async def migrate(self, **to: Unpack[Migration]) -> RuntimeInfo:
        """Moves to a new container, with every file. Those that it added or changed are laid over a new `image`."""
        return RuntimeInfo.parse(await self._http.call("POST", f"{self._path}/migrate", json=given(to)))

    async def history(self) -> list[Step]:
        """Oldest first. It waits for the steps of the actions that have been answered."""
        return list(map(Step.parse, await every_page(self._http, f"{self._path}/history", {})))

    async def changes(self, at: Point | None = None, *, since: Point | None = None) -> list[FileChange]:
        """The files that the step `at` changed, or with `since` all after that one, up to `at`. With neither, all."""
        return list(map(FileChange.parse, await every_page(self._http, f"{self._path}/changes", _span(at, since))))

    async def diff(self, at: Point | None = None, *, since: Point | None = None, path: str | None = None) -> str:
        """The same changes as a patch for `git apply`: those below the folder `path`, or the working directory."""
        query = _span(at, since) | given({"path": path})

        async def attempt() -> str:
            async with self._http.stream("GET", f"{self._path}/patch", params=query) as response:
                return (await response.aread()).decode()

        return await self._http.persist(attempt)

    async def rewind(self, to: Point, *, idempotency_key: str | None = None) -> Rewound:
        """Ends every process, and makes every file what it was at that step. Later steps stay."""
        headers = keyed(idempotency_key)
        return Rewound.parse(await self._http.call("POST", f"{self._path}/rewind", json=_naming(to), headers=headers))

    async def fork(
        self, at: Point | None = None, *, idempotency_key: str | None = None, **spec: Unpack[RuntimeSpec]
    ) -> AsyncRuntime:
        """A new runtime with the files of that step, or of the present. It outlives this one."""
        return await create_runtime(self._http, {**spec, "from": {"runtime_id": self.id, **_naming(at)}}, idempotency_key)

    async def act(
        self, /, kind: str, *, idempotency_key: str | None = None, outlives_call: bool = False, **fields: Any
    ) -> Observation:
        """Any action of the API. Cancelling the call cancels the action, unless it `outlives_call`."""
        path, action, headers = f"{self._path}/actions", {"kind": kind, **given(fields)}, keyed(idempotency_key)

        async def undo() -> None:
            if outlives_call:
                return
            state = await self._http.call("POST", path, json=action, headers={**headers, "Prefer": "respond-async"})
            await self._http.call("DELETE", f"{path}/{state['action_id']}")

        async with if_cancelled(undo):
            return Observation.parse(await self._http.call("POST", path, json=action, headers=headers))

    async def run(self, command: str, **options: Unpack[RunOptions]) -> Observation:
        """Runs a command in a persistent shell."""
        return await self.act("run", command=command, **options)

    async def exec(
        self, argv: Sequence[str], *, stdin: str | bytes | None = None, **options: Unpack[ExecOptions]
    ) -> Observation:
        """Runs one process, with no shell."""
        # As base64 its size is known, whereas JSON can make text six times as long.
        raw = stdin.encode() if isinstance(stdin, str) else stdin
        encoded = None if raw is None else base64.b64encode(raw).decode()
        return await self.act("exec", argv=list(argv), stdin_base64=encoded, **options)

    async def python(self, code: str, **options: Unpack[PythonOptions]) -> Observation:
        """Runs a cell in a persistent interpreter. Each `interpreter` name has its own."""
        return await self.act("python", code=code, **options)

    async def start(self, argv: Sequence[str], **options: Unpack[ProcessOptions]) -> AsyncProcess:
        """Starts a process, with no shell. If it prints much, it waits up to a minute for its `output` to be read."""
        started = await self.act("process_start", argv=list(argv), hold_output=True, **options)
        if started.error:
            started.check()
        return AsyncProcess(self._http, self._path, self.act, started.raw["processes"][0]["pid"], started.notice)

    def process(self, pid: int) -> AsyncProcess:
        """One that `start` has started, here or elsewhere. The action `process_list` shows them."""
        return AsyncProcess(self._http, self._path, self.act, pid)

    @asynccontextmanager
    async def watch(
        self, path: str, *, recursive: bool = False, user: str | None = None
    ) -> AsyncIterator[AsyncIterator[FileEvent]]:
        """Gives every change in a folder from its entry on. A failure raises, as changes may then have been missed."""
        query = given({"path": path, "recursive": recursive, "user": user})
        async with self._http.follow(f"{self._path}/watch", query) as events:
            yield (FileEvent.parse(event) async for event in events)

    async def read_file(self, path: str, *, user: str | None = None, max_bytes: int | None = None) -> bytes:
        """A file of more than `max_bytes` raises `OSError` with `EFBIG`."""
        content = io.BytesIO()
        await self._receive("files", path, user, content, max_bytes)
        return content.getvalue()

    async def write_file(
        self, path: str, content: str | bytes, *, user: str | None = None, mode: int | None = None
    ) -> None:
        """Makes parents. The file appears whole or not at all."""
        await self._send(
            "files", path, user, io.BytesIO(content.encode() if isinstance(content, str) else content), mode
        )

    async def upload(self, source: StrPath, path: str, *, user: str | None = None) -> None:
        """Copies a file of this machine, or a folder's contents, to `path`, with their modes."""
        if os.path.isdir(source):
            with tempfile.TemporaryFile() as archive:
                await run_sync(_archives.pack, source, archive)
                await self._send("archive", path, user, archive)
        else:
            with await run_sync(lambda: open(source, "rb")) as file:
                await self._send("files", path, user, file, os.stat(source).st_mode & 0o777)

    async def download_file(self, path: str, target: StrPath, *, user: str | None = None) -> None:
        """`target` gets the file's mode, and is not touched unless the whole file has arrived."""
        with tempfile.TemporaryFile() as content:
            mode = await self._receive("files", path, user, content)
            await run_sync(_archives.save, content, target, mode)

    async def download_dir(
        self, path: str, target: StrPath, *, user: str | None = None, filter: TarFilter = _archives.as_it_is
    ) -> None:
        """Copies a folder's contents into `target`. Links arrive as they are, and nothing is written through one."""
        with tempfile.TemporaryFile() as archive:
            await self._receive("archive", path, user, archive)
            await run_sync(_archives.unpack, archive, target, filter)

    async def _send(self, route: str, path: str, user: str | None, source: IO[bytes], mode: int | None = None) -> None:
        query = given({"path": path, "user": user, "mode": None if mode is None else f"{mode:o}"})

        async def attempt() -> None:
            async with self._http.stream(
                "PUT", f"{self._path}/{route}", params=query, content=chunks(source)
            ) as reply:
                await reply.aread()

        await self._transfer(path, attempt)

    async def _receive(
        self, route: str, path: str, user: str | None, sink: IO[bytes], max_bytes: int | None = None
    ) -> int | None:
        """Returns a file's mode."""
        query, mode = given({"path": path, "user": user}), None

        async def attempt() -> None:
            nonlocal mode
            sink.seek(0)
            sink.truncate()
            async with self._http.stream("GET", f"{self._path}/{route}", params=query) as response:
                mode = response.headers.get("lifeboat-mode")
                try:
                    async for chunk in response.aiter_bytes():
                        sink.write(chunk)
                        if max_bytes is not None and sink.tell() > max_bytes:
                            raise OSError(errno.EFBIG, f"the file is larger than {max_bytes} bytes", path)
                except httpx.TransportError as error:
                    raise LifeboatError("runtime_disconnected", f"the download of {path} broke off") from error

        await self._transfer(path, attempt)
        return int(mode, 8) if mode else None

    async def _transfer(self, path: str, attempt: Callable[[], Awaitable[None]]) -> None:
        for tries_left in reversed(range(_TRANSFER_TRIES)):
            try:
                return await self._http.persist(attempt)
            except LifeboatError as error:
                if error.code != "runtime_disconnected" or not tries_left:
                    raise error.about_file(path) from None
