"""Sending a request until it has an answer.

Only what is safe to repeat comes here: a request with an idempotency key, a read, a deletion, a whole file.
"""

from __future__ import annotations

import functools
import json
import os
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

import anyio
import httpx

from ._errors import LifeboatError, Unreachable
from ._types import Json, Observation

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"
# `runtime_disconnected` is not among them: it is a recorded outcome, which a repeat would only get again.
_PASSING = {"shutting_down", "replica_lost", "store_failed", "engine_unavailable", "at_capacity"}
_GATEWAY_STATUSES = {502, 503, 504}
# After five silent minutes a request is sent again and joins its first self, so a dead connection cannot hang it.
_TIMEOUT = httpx.Timeout(300, connect=10, pool=None)
# An address that has never answered is more likely wrong than restarting.
_FIRST_CONTACT_SECONDS = 3
# A connection that lasted this long had reached the server, so its end is a new failure.
_SETTLED_SECONDS = 15
_MAX_PAUSE_SECONDS = 2

_answered: set[str] = set()
# Reading the system's certificates takes longer than creating a runtime.
_tls = functools.cache(httpx.create_ssl_context)


def problem_error(problem: dict[str, Any]) -> LifeboatError:
    if problem.get("observation"):
        return Observation.parse(problem["observation"]).interruption()
    return LifeboatError(problem["code"], problem["detail"])


async def json_lines(response: httpx.Response) -> AsyncIterator[Json]:
    """A line with a `problem` is raised."""
    # Not `aiter_lines`, which also splits at separators that JSON leaves unescaped.
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in map(json.loads, filter(None, lines)):
            if "problem" in line:
                raise problem_error(line["problem"])
            yield line


class Http:
    def __init__(self, url: str | None, api_key: str | None, patience: float) -> None:
        self.url = (url or os.environ.get("LIFEBOAT_URL") or DEFAULT_URL).strip().rstrip("/")
        key = (api_key or os.environ.get("LIFEBOAT_API_KEY") or "").strip()
        if not self.url.lower().startswith(("http://", "https://")):
            raise ValueError(f"LIFEBOAT_URL must be an address such as {DEFAULT_URL}, not {self.url!r}")
        if not (key and key.isascii() and key.isprintable()):
            raise ValueError("set LIFEBOAT_API_KEY to the server's key; `lifeboat serve` says where it is")
        self.headers = {"Authorization": f"Bearer {key}"}
        self._patience = patience
        # No cap on connections: a quick call must not wait behind long commands.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=32)
        self._client = httpx.AsyncClient(
            base_url=self.url, headers=self.headers, timeout=_TIMEOUT, limits=limits, verify=_tls()
        )

    async def close(self) -> None:
        await self._client.aclose()

    @asynccontextmanager
    async def stream(self, method: str, path: str, **request: Any) -> AsyncIterator[httpx.Response]:
        """One try, for use inside `persist`."""
        async with self._client.stream(method, path, **request) as response:
            _answered.add(self.url)
            if not response.is_success:
                await response.aread()
                if response.headers.get("content-type") == "application/problem+json":
                    raise problem_error(response.json())
                answer = f"{self.url} answered {response.status_code}: {response.text[:200]}"
                if response.status_code in _GATEWAY_STATUSES:
                    raise httpx.ProxyError(answer)
                raise LifeboatError("unexpected_answer", answer)
            yield response

    @asynccontextmanager
    async def follow(self, path: str, query: Json) -> AsyncIterator[AsyncIterator[Json]]:
        """The lines of a stream. Only opening it is repeated, and a break is `runtime_disconnected`."""

        async def lines() -> AsyncIterator[Json]:
            try:
                async for line in json_lines(response):
                    yield line
            except httpx.TransportError as error:
                raise LifeboatError("runtime_disconnected", f"the stream broke off: {error!r}") from error

        async with AsyncExitStack() as stack:
            response = await self.persist(lambda: stack.enter_async_context(self.stream("GET", path, params=query)))
            yield lines()

    async def call(self, method: str, path: str, **request: Any) -> Any:
        async def attempt() -> Any:
            async with self.stream(method, path, **request) as response:
                await response.aread()
                return response.json()

        return await self.persist(attempt)

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        failing_since, pause = None, 0.05
        while True:
            began = time.monotonic()
            try:
                return await attempt()
            except (httpx.TransportError, LifeboatError) as error:
                if isinstance(error, LifeboatError) and error.code not in _PASSING:
                    raise
                now, refused = time.monotonic(), isinstance(error, LifeboatError)
                if not refused and now - began > _SETTLED_SECONDS:
                    _answered.add(self.url)
                    failing_since = None
                failing_since = failing_since or now
                stranger = isinstance(error, (httpx.ConnectError, httpx.ConnectTimeout)) and self.url not in _answered
                if now - failing_since >= (min(self._patience, _FIRST_CONTACT_SECONDS) if stranger else self._patience):
                    if refused:
                        raise
                    raise Unreachable("unreachable", f"no answer from Lifeboat at {self.url}: {error!r}") from error
            await anyio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _MAX_PAUSE_SECONDS)
