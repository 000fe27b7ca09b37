"""A process that is reached by its pid."""

from __future__ import annotations

import base64
from collections.abc import AsyncGenerator, Awaitable, Callable

from ._errors import LifeboatError
from ._http import Http
from ._types import Observation, Output, Terminal


class AsyncProcess:
    """It lives until it ends or its container does. After that its methods raise `process_not_found`."""

    def __init__(
        self, http: Http, runtime_path: str, act: Callable[..., Awaitable[Observation]], pid: int, notice: str = ""
    ) -> None:
        self._http = http
        self._output_path = f"{runtime_path}/processes/{pid}/output"
        self._act = act
        self.pid = pid
        self.notice = notice
        """What had happened to the sandbox before its start."""

    async def output(self, offset: int = 0) -> AsyncGenerator[Output]:
        """All that it prints from that byte on, until its end. It goes on where it was after a broken connection."""
        while True:
            try:
                async with self._http.follow(self._output_path, {"offset": offset}) as events:
                    async for event in events:
                        if event["kind"] == "end":
                            return
                        if event["kind"] == "dropped":
                            raise LifeboatError("cut_off", f"the output is kept only from offset {event['offset']} on")
                        data = base64.b64decode(event["base64"])
                        offset = event["offset"] + len(data)
                        yield Output(event["stream"], data)
            except LifeboatError as error:
                if error.code not in ("runtime_disconnected", "shutting_down"):
                    raise
                # This fails if the process is lost, or its runtime is.
                await self.wait(timeout=0)

    async def send(self, data: str | bytes = b"", *, close: bool = False) -> Observation:
        """Writes to its input, and with `close` then ends that."""
        encoded = base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
        return await self._ask("process_input", base64=encoded, close=close)

    async def resize(self, terminal: Terminal) -> Observation:
        return await self._ask("process_input", terminal=terminal)

    async def signal(self, number: int) -> Observation:
        """By Linux's number: 9 is SIGKILL. Its whole group gets it."""
        return await self._ask("process_signal", signal=number)

    async def wait(self, *, timeout: float | None = None) -> Observation:
        """Has its `exit_code`, or the status `running` after `timeout` seconds."""
        return await self._ask("process_wait", timeout=timeout)

    async def _ask(self, kind: str, **fields: object) -> Observation:
        answer = await self._act(kind, pid=self.pid, **fields)
        return answer.check() if answer.error else answer
