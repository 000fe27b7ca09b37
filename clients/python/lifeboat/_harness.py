"""What the adapters share."""

from __future__ import annotations

import os
import uuid
from contextlib import suppress

import anyio

from ._errors import Interrupted, LifeboatError
from ._runtime import AsyncRuntime
from ._types import Observation

# So that even a harness that was killed, and never cleaned up after, leaves nothing for long.
TTL_SECONDS = 24 * 3600
# The most that the server returns of one stream.
MAX_OUTPUT_BYTES = 64 << 20

# What keeps a container alive under Docker. Its image's entrypoint gets it as its arguments.
IDLE_COMMAND = ["tail", "-f", "/dev/null"]

# For the last look at a sandbox that is about to be deleted.
_LAST_LOOK_SECONDS = 10
_THIS_PROCESS = uuid.uuid4().hex[:12]
# As a shell reports a program that it cannot start.
_START_FAILURES = {
    "file_not_found": 127,
    "not_a_directory": 126,
    "permission_denied": 126,
    "invalid_argument": 126,
    "unknown_user": 126,
    "spawn_failed": 126,
}


def labels(harness: str, **more: str) -> dict[str, str]:
    return {"harness": harness, "run": os.environ.get("LIFEBOAT_RUN") or _THIS_PROCESS, **more}


def has_loss(observation: Observation) -> bool:
    """Whether a fault may have changed what a task comes to."""
    # A side service that stood still lost nothing, but whoever called it meanwhile had no answer.
    was_silent = any(recovery.service and recovery.cause == "unresponsive" for recovery in observation.recoveries)
    return observation.status == "interrupted" or was_silent or any(recovery.lost for recovery in observation.recoveries)


def fault_of(observation: Observation) -> Interrupted:
    """An outcome that `has_loss`, as an error."""
    if observation.status == "interrupted":
        return observation.interruption()
    error = Interrupted("cut_off", f"{observation.notice}The sandbox failed, and that may have changed the result")
    error.observation = observation
    return error


async def catch_up(runtime: AsyncRuntime) -> Observation:
    """A transfer of files brings no recovery notice, so this action follows one."""
    return await runtime.act("stat", path="/")


async def last_look(runtime: AsyncRuntime) -> Observation | None:
    """For the recoveries since the last action, unless the sandbox is past answering."""
    with anyio.move_on_after(_LAST_LOOK_SECONDS), suppress(LifeboatError):
        if (await runtime.info()).status != "stopped":
            return await catch_up(runtime)
    return None


def ending(observation: Observation) -> tuple[int, str]:
    """The exit code of an `exec` that did not time out, and what the model must be told ahead of its output."""
    if observation.status == "interrupted":
        raise observation.interruption()
    if observation.error:
        if observation.error.code not in _START_FAILURES:
            raise LifeboatError(observation.error.code, observation.notice + observation.error.detail)
        return _START_FAILURES[observation.error.code], f"{observation.notice}{observation.error.detail}\n"
    memory = "[The kernel killed a process of this command for want of memory.]\n" if observation.oom_killed else ""
    return observation.exit_code or 0, observation.notice + memory
