"""Ways to call the server that the client, its runtimes and its projects share."""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

import anyio

from ._errors import LifeboatError
from ._http import Http
from ._types import Json

_CHUNK_BYTES = 1 << 20
# How long a cancelled call may take to undo what it began.
_UNDO_SECONDS = 30


def keyed(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key or uuid.uuid4().hex}


def given(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


async def chunks(source: IO[bytes]) -> AsyncIterator[bytes]:
    source.seek(0)
    while chunk := source.read(_CHUNK_BYTES):
        yield chunk


@asynccontextmanager
async def if_cancelled(undo: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """The server goes on when a caller hangs up, so one that no longer wants the result has to say so."""
    try:
        yield
    except anyio.get_cancelled_exc_class():
        with anyio.move_on_after(_UNDO_SECONDS, shield=True), suppress(LifeboatError):
            await undo()
        raise


async def delete_if_any(http: Http, path: str) -> None:
    try:
        await http.call("DELETE", path)
    except LifeboatError as error:
        if error.code != "not_found":
            raise


async def every_page(http: Http, path: str, query: Json) -> list[Json]:
    found: list[Json] = []
    query = {**query, "limit": 1000}
    while True:
        page = await http.call("GET", path, params=given(query))
        found += page["items"]
        if not page["next_page_id"]:
            return found
        query["page_id"] = page["next_page_id"]
