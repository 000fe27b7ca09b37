"""The client for code that does not await: the same methods, run on one background event loop.

It can be shared between threads, and works where a loop is already running, as in a notebook.
"""

from __future__ import annotations

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from typing_extensions import Self, Unpack

from ._async import AsyncClient, AsyncRuntime
from ._types import RuntimeSpec

P = ParamSpec("P")
T = TypeVar("T")

_starting = threading.Lock()


@functools.cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """One for each process, because a thread does not survive a fork."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="lifeboat", daemon=True).start()
    return loop


def _wait(work: Coroutine[Any, Any, T]) -> T:
    with _starting:
        loop = _loop_of(os.getpid())
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        # After Ctrl-C, this cancels the action.
        future.cancel()


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait(method(self._inner, *args, **kwargs))

    return call


class Runtime:
    """See `AsyncRuntime`."""

    def __init__(self, inner: AsyncRuntime) -> None:
        self._inner = inner
        self.id = inner.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    info = _blocking(AsyncRuntime.info)
    delete = _blocking(AsyncRuntime.delete)
    checkpoint = _blocking(AsyncRuntime.checkpoint)
    migrate = _blocking(AsyncRuntime.migrate)
    act = _blocking(AsyncRuntime.act)
    run = _blocking(AsyncRuntime.run)
    exec = _blocking(AsyncRuntime.exec)
    python = _blocking(AsyncRuntime.python)
    read_file = _blocking(AsyncRuntime.read_file)
    write_file = _blocking(AsyncRuntime.write_file)
    upload = _blocking(AsyncRuntime.upload)
    download_file = _blocking(AsyncRuntime.download_file)
    download_dir = _blocking(AsyncRuntime.download_dir)


class Client:
    """See `AsyncClient`."""

    def __init__(self, url: str | None = None, api_key: str | None = None, *, patience: float = 120) -> None:
        self._inner = AsyncClient(url, api_key, patience=patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create(self, *, idempotency_key: str | None = None, **spec: Unpack[RuntimeSpec]) -> Runtime:
        return Runtime(_wait(self._inner.create(idempotency_key=idempotency_key, **spec)))

    def get(self, runtime_id: str) -> Runtime:
        return Runtime(_wait(self._inner.get(runtime_id)))

    close = _blocking(AsyncClient.close)
    runtimes = _blocking(AsyncClient.runtimes)
    delete_labelled = _blocking(AsyncClient.delete_labelled)
    delete_checkpoint = _blocking(AsyncClient.delete_checkpoint)
    pull = _blocking(AsyncClient.pull)
    build = _blocking(AsyncClient.build)
