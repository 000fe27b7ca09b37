"""A conversation with an agent."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import anyio
from typing_extensions import Self

from ._calls import delete_if_any, given, keyed
from ._errors import LifeboatError
from ._http import Http
from ._types import Json

Approval = Literal["never", "risky", "always"]
TOOLS = ("terminal", "file_editor", "task_tracker", "glob", "grep")
# Less than proxies wait for an answer.
_WAIT_SECONDS = 25


@dataclass(frozen=True)
class AgentState:
    status: Literal["idle", "running", "paused", "waiting_for_confirmation", "finished", "error", "stuck"]
    model: str
    answer: str
    cost: float
    is_cost_known: bool
    held: list[Json]
    error: Json | None

    @classmethod
    def parse(cls, raw: Json) -> Self:
        return cls(**{name: raw[name] for name in cls.__dataclass_fields__})


class AsyncAgent:
    """Its run is the server's, and goes on without this object. As a context manager it deletes itself."""

    def __init__(self, http: Http, described: Json) -> None:
        self._http = http
        self.id: str = described["id"]
        self.runtime_id: str = described["runtime_id"]
        self._path = f"/api/conversations/{self.id}"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    async def _steer(self, method: str, route: str, body: Json | None = None, key: str | None = None) -> AgentState:
        return AgentState.parse(await self._http.call(method, f"{self._path}/agent{route}", json=body, headers=keyed(key)))

    async def state(self) -> AgentState:
        return await self._steer("GET", "")

    async def send(
        self, text: str, *, images: Sequence[str] = (), run: bool = True, idempotency_key: str | None = None
    ) -> AgentState:
        """Returns at once. A run that is going reads it at its next step."""
        return await self._steer("POST", "/messages", {"text": text, "images": list(images), "run": run}, idempotency_key)

    async def wait(self, timeout: float | None = None) -> AgentState:
        """Until the run stops, for whatever reason. After `timeout` seconds the status is still `running`."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), _WAIT_SECONDS)
            state = await self._steer("GET", f"?wait={seconds:.3f}")
            if state.status != "running" or time.monotonic() >= deadline:
                return state

    async def ask(self, text: str) -> str:
        """Sends a task, and returns the agent's answer. Raises if the run stops in any other way."""
        await self.send(text)
        state = await self.wait()
        if state.error:
            raise LifeboatError(state.error["code"], state.error["detail"])
        if state.status != "finished":
            raise LifeboatError("conflict", f"the run has not finished: it is {state.status}")
        return state.answer

    async def pause(self) -> AgentState:
        return await self._steer("POST", "/pause")

    async def interrupt(self) -> AgentState:
        return await self._steer("POST", "/interrupt")

    async def resume(self) -> AgentState:
        return await self._steer("POST", "/resume")

    async def judge(self, seen: AgentState, *, allow: bool, reason: str | None = None) -> AgentState:
        """Allows or refuses the calls that `seen` holds, and no later ones."""
        if not seen.held:
            raise ValueError("no call waits for a verdict")
        return await self._steer("POST", "/verdict", {"call_id": seen.held[0]["id"], "allow": allow, "reason": reason})

    async def set_approval(self, ask: Approval) -> AgentState:
        return await self._steer("PUT", "/approval", {"ask": ask})

    async def set_model(
        self,
        model: str | None = None,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        profile: str | None = None,
    ) -> AgentState:
        """What is not given stays as it is."""
        change = given({"model": model, "api_key": api_key, "base_url": base_url, "profile": profile})
        return await self._steer("PATCH", "/model", change)

    async def diff(self) -> str:
        """What it has changed in its working directory since its first message, as `git apply` takes it."""

        async def attempt() -> str:
            async with self._http.stream("GET", f"{self._path}/patch") as response:
                return (await response.aread()).decode()

        return await self._http.persist(attempt)

    async def delete(self) -> None:
        """With its log, and its runtime if that is its own."""
        with anyio.CancelScope(shield=True):
            await delete_if_any(self._http, self._path)
