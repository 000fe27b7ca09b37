"""Keeps a fault of the sandbox from becoming a Harbor trial's reward.

Harbor's agents and its verifier show a model no notice, and some of its code swallows errors. So a loss is raised
again at each command, until the trial ends or an agent's own code has caught it and gone on.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from types import FrameType

from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.trial.result import ExceptionInfo
from harbor.trial.trial import Trial

from . import _harness
from ._errors import Interrupted, LifeboatError
from ._types import Observation, Recovery

_RESULT_KEY = "lifeboat_recoveries"


class RuntimeRequestError(Interrupted):
    """Harbor goes by an error's name. One of this name is retried, is not graded, and has no reward."""


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def is_called_by_harbor() -> bool:
    outside = (frame for frame in _callers() if not isinstance(frame.f_locals.get("self"), BaseEnvironment))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in outside)
    return next((name for name in packages if name not in ("lifeboat", "asyncio", "contextlib")), "harbor") == "harbor"


class Faults:
    def __init__(self) -> None:
        # Harbor gives an environment no way to its trial's result. It is the trial that makes the environment, though.
        owners = (frame.f_locals.get("self") for frame in _callers())
        self._trial = next((owner for owner in owners if isinstance(owner, Trial)), None)
        self.recoveries: list[Recovery] = []
        self._unhandled: RuntimeRequestError | None = None
        self._was_raised = False
        self._agent_has_had_it = False

    def before_command(self, by_harbor: bool) -> None:
        if self._agent_has_had_it and not by_harbor:
            self._unhandled = None
            self._was_raised = self._agent_has_had_it = False
        self.raise_unhandled(by_harbor)

    def note(self, seen: Observation) -> None:
        self.recoveries += seen.recoveries
        if _harness.has_loss(seen):
            self.note_error(_harness.fault_of(seen))

    def note_error(self, error: LifeboatError) -> None:
        self._unhandled = RuntimeRequestError(error.code, error.detail)
        self._unhandled.__dict__ |= vars(error)
        self._agent_has_had_it = False

    def raise_unhandled(self, by_harbor: bool) -> None:
        if self._unhandled:
            self._was_raised = True
            self._agent_has_had_it |= not by_harbor
            raise self._unhandled

    def conclude(self, trial_dir: Path) -> None:
        """Puts the recoveries in the trial's result, and takes its reward away if a loss was never dealt with."""
        recoveries = list(map(asdict, self.recoveries))
        if not self._trial:
            if recoveries:
                (trial_dir / f"{_RESULT_KEY}.json").write_text(json.dumps(recoveries))
            return
        result = self._trial.result
        if recoveries:
            context = result.agent_result = result.agent_result or AgentContext()
            metadata = context.metadata = context.metadata or {}
            metadata.setdefault(_RESULT_KEY, []).extend(recoveries)
        # Harbor keeps only a trial's first error, which may be the agent's timeout, or this one wrapped in another.
        recorded = result.exception_info and result.exception_info.exception_type
        if self._unhandled and self._was_raised and recorded not in (RuntimeRequestError.__name__, "CancelledError"):
            overrides = self._trial.config.override_error_policy
            result.exception_info = ExceptionInfo.from_exception(self._unhandled, override_error_policy=overrides)
            result.verifier_result = None
