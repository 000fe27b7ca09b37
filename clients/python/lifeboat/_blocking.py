"""The client for code that does not await: the same methods, run on one background event loop.

It can be shared between threads, and works where a loop is already running, as in a notebook.
"""

from __future__ import annotations

import asyncio
import functools
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

from typing_extensions import Self, Unpack

from ._agent import AsyncAgent
from ._async import AsyncClient
from ._process import AsyncProcess
from ._project import AsyncProject
from ._runtime import AsyncRuntime
from ._types import FileEvent, Json, Output, Point, ProcessOptions, RuntimeSpec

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


def _each(items: AsyncIterator[T]) -> Iterator[T]:
    async def next_item() -> T | None:
        return await anext(items, None)

    while (item := _wait(next_item())) is not None:
        yield item


class Process:
    """See `AsyncProcess`."""

    def __init__(self, inner: AsyncProcess) -> None:
        self._inner = inner
        self.pid = inner.pid
        self.notice = inner.notice

    def output(self, offset: int = 0) -> Iterator[Output]:
        # If it is left early, the loop closes the stream.
        return _each(self._inner.output(offset))

    send = _blocking(AsyncProcess.send)
    resize = _blocking(AsyncProcess.resize)
    signal = _blocking(AsyncProcess.signal)
    wait = _blocking(AsyncProcess.wait)


class Runtime:
    """See `AsyncRuntime`."""

    def __init__(self, inner: AsyncRuntime) -> None:
        self._inner = inner
        self.id = inner.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    def fork(
        self, at: Point | None = None, *, idempotency_key: str | None = None, **spec: Unpack[RuntimeSpec]
    ) -> Runtime:
        return Runtime(_wait(self._inner.fork(at, idempotency_key=idempotency_key, **spec)))

    def start(self, argv: Sequence[str], **options: Unpack[ProcessOptions]) -> Process:
        return Process(_wait(self._inner.start(argv, **options)))

    def process(self, pid: int) -> Process:
        return Process(self._inner.process(pid))

    @contextmanager
    def watch(self, path: str, *, recursive: bool = False, user: str | None = None) -> Iterator[Iterator[FileEvent]]:
        stack = AsyncExitStack()
        try:
            yield _each(_wait(stack.enter_async_context(self._inner.watch(path, recursive=recursive, user=user))))
        finally:
            _wait(stack.aclose())

    info = _blocking(AsyncRuntime.info)
    set_deadline = _blocking(AsyncRuntime.set_deadline)
    delete = _blocking(AsyncRuntime.delete)
    stop = _blocking(AsyncRuntime.stop)
    checkpoint = _blocking(AsyncRuntime.checkpoint)
    set_network = _blocking(AsyncRuntime.set_network)
    migrate = _blocking(AsyncRuntime.migrate)
    history = _blocking(AsyncRuntime.history)
    changes = _blocking(AsyncRuntime.changes)
    diff = _blocking(AsyncRuntime.diff)
    rewind = _blocking(AsyncRuntime.rewind)
    act = _blocking(AsyncRuntime.act)
    run = _blocking(AsyncRuntime.run)
    exec = _blocking(AsyncRuntime.exec)
    python = _blocking(AsyncRuntime.python)
    read_file = _blocking(AsyncRuntime.read_file)
    write_file = _blocking(AsyncRuntime.write_file)
    upload = _blocking(AsyncRuntime.upload)
    download_file = _blocking(AsyncRuntime.download_file)
    download_dir = _blocking(AsyncRuntime.download_dir)


class Project:
    """See `AsyncProject`."""

    def __init__(self, inner: AsyncProject) -> None:
        self._inner = inner
        self.id = inner.id
        self.services = {name: Runtime(runtime) for name, runtime in inner.services.items()}
        self.main = Runtime(inner.main)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    checkpoint = _blocking(AsyncProject.checkpoint)
    delete = _blocking(AsyncProject.delete)


class Agent:
    """See `AsyncAgent`."""

    def __init__(self, inner: AsyncAgent) -> None:
        self._inner = inner
        self.id = inner.id
        self.runtime_id = inner.runtime_id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    state = _blocking(AsyncAgent.state)
    send = _blocking(AsyncAgent.send)
    wait = _blocking(AsyncAgent.wait)
    ask = _blocking(AsyncAgent.ask)
    pause = _blocking(AsyncAgent.pause)
    interrupt = _blocking(AsyncAgent.interrupt)
    resume = _blocking(AsyncAgent.resume)
    judge = _blocking(AsyncAgent.judge)
    set_approval = _blocking(AsyncAgent.set_approval)
    set_model = _blocking(AsyncAgent.set_model)
    diff = _blocking(AsyncAgent.diff)
    delete = _blocking(AsyncAgent.delete)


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

    def agent(self, model: str, **options: Any) -> Agent:
        return Agent(_wait(self._inner.agent(model, **options)))

    def get_agent(self, conversation_id: str) -> Agent:
        return Agent(_wait(self._inner.get_agent(conversation_id)))

    def up(self, plan: Json, **options: Any) -> Project:
        return Project(_wait(self._inner.up(plan, **options)))

    def fork_project(self, checkpoint: str, **options: Any) -> Project:
        return Project(_wait(self._inner.fork_project(checkpoint, **options)))

    close = _blocking(AsyncClient.close)
    runtimes = _blocking(AsyncClient.runtimes)
    delete = _blocking(AsyncClient.delete)
    delete_labelled = _blocking(AsyncClient.delete_labelled)
    checkpoints = _blocking(AsyncClient.checkpoints)
    delete_checkpoint = _blocking(AsyncClient.delete_checkpoint)
    keep_pool = _blocking(AsyncClient.keep_pool)
    pools = _blocking(AsyncClient.pools)
    delete_pool = _blocking(AsyncClient.delete_pool)
    pull = _blocking(AsyncClient.pull)
    build = _blocking(AsyncClient.build)
    read_compose = _blocking(AsyncClient.read_compose)
