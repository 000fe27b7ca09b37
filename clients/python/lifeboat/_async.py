"""The client. Everything is written once, here; `_blocking` only waits for it."""

from __future__ import annotations

import base64
import errno
import io
import json
import os
import tarfile
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

import anyio
import httpx
from anyio.to_thread import run_sync
from typing_extensions import Self, Unpack

from . import _archives
from ._archives import StrPath, TarFilter
from ._errors import LifeboatError
from ._http import Http, problem_error
from ._types import CommandOptions, ExecOptions, Json, Limits, Observation, RunOptions, RuntimeInfo, RuntimeSpec

_CHUNK_BYTES = 1 << 20
# How long a cancelled call may take to undo what it began.
_UNDO_SECONDS = 30
# A dying container breaks a transfer off, and so, every time, does a file in a folder that cannot be read.
_TRANSFER_TRIES = 5


def _keyed(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key or uuid.uuid4().hex}


def _given(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


async def _chunks(source: IO[bytes]) -> AsyncIterator[bytes]:
    source.seek(0)
    while chunk := source.read(_CHUNK_BYTES):
        yield chunk


@asynccontextmanager
async def _if_cancelled(undo: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """The server goes on when a caller hangs up, so one that no longer wants the result has to say so."""
    try:
        yield
    except anyio.get_cancelled_exc_class():
        with anyio.move_on_after(_UNDO_SECONDS, shield=True), suppress(LifeboatError):
            await undo()
        raise


async def _delete(http: Http, path: str) -> None:
    try:
        await http.call("DELETE", path)
    except LifeboatError as error:
        if error.code != "not_found":
            raise


class AsyncClient:
    """`url` and `api_key` default to `LIFEBOAT_URL` and `LIFEBOAT_API_KEY`.

    A request that meets a passing failure is sent again for up to `patience` seconds, and takes effect once.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None, *, patience: float = 120) -> None:
        self._http = Http(url, api_key, patience)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. Runtimes live on."""
        await self._http.close()

    async def create(self, *, idempotency_key: str | None = None, **spec: Unpack[RuntimeSpec]) -> AsyncRuntime:
        """Returns once the runtime can run an action. With `checkpoint` it is a fork."""
        headers = _keyed(idempotency_key)

        async def send() -> AsyncRuntime:
            made = await self._http.call("POST", "/api/runtimes", json=_given(spec), headers=headers)
            return AsyncRuntime(self._http, made)

        async def undo() -> None:
            await (await send()).delete()

        async with _if_cancelled(undo):
            return await send()

    async def get(self, runtime_id: str) -> AsyncRuntime:
        return AsyncRuntime(self._http, await self._http.call("GET", f"/api/runtimes/{uuid.UUID(runtime_id)}"))

    async def runtimes(self, label: str | None = None) -> list[RuntimeInfo]:
        """`label` is `name=value`, or `name` for any value."""
        found: list[RuntimeInfo] = []
        query = {"label": label, "limit": 1000}
        while True:
            page = await self._http.call("GET", "/api/runtimes", params=_given(query))
            found += map(RuntimeInfo.parse, page["items"])
            if not page["next_page_id"]:
                return found
            query["page_id"] = page["next_page_id"]

    async def delete_labelled(self, label: str) -> list[str]:
        """Deletes every runtime with the label, and returns their ids."""
        return list((await self._http.call("DELETE", "/api/runtimes", params={"label": label}))["deleted"])

    async def delete_checkpoint(self, checkpoint_id: str) -> None:
        await _delete(self._http, f"/api/checkpoints/{uuid.UUID(checkpoint_id)}")

    async def pull(self, image: str) -> None:
        """Does nothing if the engine has the image."""
        await self._http.call("POST", "/api/images/pull", json={"name": image})

    async def build(
        self,
        context: StrPath,
        *,
        dockerfile: StrPath = "Dockerfile",
        args: Mapping[str, str] | None = None,
        on_log: Callable[[str], object] | None = None,
    ) -> str:
        """Builds an image from a folder of this machine, unless that content is built already, and returns its name."""
        with tempfile.TemporaryFile() as archive:
            query = [("dockerfile", await run_sync(_archives.pack_context, context, dockerfile, archive))]
            query += [("arg", f"{name}={value}") for name, value in (args or {}).items()]

            async def attempt() -> str:
                async with self._http.stream("POST", "/api/images", params=query, content=_chunks(archive)) as response:
                    # Not `aiter_lines`, which also splits at separators that JSON leaves unescaped.
                    rest = b""
                    async for chunk in response.aiter_bytes():
                        *lines, rest = (rest + chunk).split(b"\n")
                        for update in map(json.loads, lines):
                            if update["kind"] == "image":
                                return str(update["name"])
                            if update["kind"] == "error":
                                raise problem_error(update["problem"])
                            if update["kind"] == "log" and on_log:
                                on_log(update["text"])
                raise httpx.ReadError("the build's answer ended early")

            return await self._http.persist(attempt)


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
            await _delete(self._http, self._path)

    async def checkpoint(self, *, idempotency_key: str | None = None) -> str:
        """Saves every file, and returns an id for `create(checkpoint=…)`."""
        return str((await self._http.call("POST", f"{self._path}/checkpoints", headers=_keyed(idempotency_key)))["id"])

    async def migrate(self, **limits: Unpack[Limits]) -> RuntimeInfo:
        """Moves to a new container, with every file."""
        return RuntimeInfo.parse(await self._http.call("POST", f"{self._path}/migrate", json=_given(limits)))

    async def act(self, /, kind: str, *, idempotency_key: str | None = None, **fields: Any) -> Observation:
        """Any action of the API. Cancelling the call cancels the action."""
        path, action, headers = f"{self._path}/actions", {"kind": kind, **_given(fields)}, _keyed(idempotency_key)

        async def undo() -> None:
            state = await self._http.call("POST", path, json=action, headers={**headers, "Prefer": "respond-async"})
            await self._http.call("DELETE", f"{path}/{state['action_id']}")

        async with _if_cancelled(undo):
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

    async def python(self, code: str, **options: Unpack[CommandOptions]) -> Observation:
        """Runs a cell in a persistent interpreter."""
        return await self.act("python", code=code, **options)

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
        """`target` is not touched unless the whole file has arrived."""
        with tempfile.TemporaryFile() as content:
            await self._receive("files", path, user, content)
            await run_sync(_archives.save, content, target)

    async def download_dir(
        self, path: str, target: StrPath, *, user: str | None = None, filter: TarFilter = tarfile.data_filter
    ) -> None:
        """Copies a folder's contents into `target`. The default `filter` refuses a link that leads out of it."""
        with tempfile.TemporaryFile() as archive:
            await self._receive("archive", path, user, archive)
            await run_sync(_archives.unpack, archive, target, filter)

    async def _send(self, route: str, path: str, user: str | None, source: IO[bytes], mode: int | None = None) -> None:
        query = _given({"path": path, "user": user, "mode": None if mode is None else f"{mode:o}"})

        async def attempt() -> None:
            async with self._http.stream(
                "PUT", f"{self._path}/{route}", params=query, content=_chunks(source)
            ) as reply:
                await reply.aread()

        await self._transfer(path, attempt)

    async def _receive(
        self, route: str, path: str, user: str | None, sink: IO[bytes], max_bytes: int | None = None
    ) -> None:
        query = _given({"path": path, "user": user})

        async def attempt() -> None:
            sink.seek(0)
            sink.truncate()
            async with self._http.stream("GET", f"{self._path}/{route}", params=query) as response:
                try:
                    async for chunk in response.aiter_bytes():
                        sink.write(chunk)
                        if max_bytes is not None and sink.tell() > max_bytes:
                            raise OSError(errno.EFBIG, f"the file is larger than {max_bytes} bytes", path)
                except httpx.TransportError as error:
                    raise LifeboatError("runtime_disconnected", f"the download of {path} broke off") from error

        await self._transfer(path, attempt)

    async def _transfer(self, path: str, attempt: Callable[[], Awaitable[None]]) -> None:
        for tries_left in reversed(range(_TRANSFER_TRIES)):
            try:
                return await self._http.persist(attempt)
            except LifeboatError as error:
                if error.code != "runtime_disconnected" or not tries_left:
                    raise error.about_file(path) from None
