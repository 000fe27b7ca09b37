"""What the adapters share."""

from __future__ import annotations

import os
import uuid

from ._types import Observation

# So that even a harness that was killed, and never cleaned up after, leaves nothing for long.
TTL_SECONDS = 24 * 3600
# The most that the server returns of one stream.
MAX_OUTPUT_BYTES = 64 << 20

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


def ending(observation: Observation) -> tuple[int, str]:
    """The exit code of an `exec` that did not time out, and what the model must be told ahead of its output."""
    if observation.status == "interrupted":
        raise observation.interruption()
    if observation.error:
        if observation.error.code not in _START_FAILURES:
            raise observation.error
        return _START_FAILURES[observation.error.code], f"{observation.notice}{observation.error.detail}\n"
    memory = "[The kernel killed a process of this command for want of memory.]\n" if observation.oom_killed else ""
    return observation.exit_code or 0, observation.notice + memory
