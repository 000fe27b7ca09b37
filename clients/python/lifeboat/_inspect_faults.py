"""Keeps a fault of the sandbox from becoming an Inspect sample's score.

A loss is forgiven once its notice has been in what the model was sent, which the sample's transcript shows. A sample
that is scored or ends before that is an error.
"""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass

from inspect_ai.event import ModelEvent, SpanBeginEvent
from inspect_ai.log import transcript
from inspect_ai.model import ChatMessage, ChatMessageTool
from inspect_ai.solver._task_state import sample_state
from inspect_ai.util import current_span_id, store

from . import _harness
from ._errors import Interrupted
from ._types import Observation

_STORE_KEY = "lifeboat_recoveries"
_SCORING = "scorers"
# A tool may cut a long output, but keeps this much of its start.
_NOTICE_START = 100


@dataclass
class _Loss:
    error: Interrupted
    # How long the transcript was then. `None` if it came during scoring, when the model could no longer act.
    events_before: int | None


def _enclosing_spans() -> list[SpanBeginEvent]:
    spans = {event.id: event for event in transcript().events if isinstance(event, SpanBeginEvent)}
    enclosing = []
    span_id = current_span_id()
    while span_id and span_id in spans:
        enclosing.append(spans[span_id])
        span_id = spans[span_id].parent_id
    return enclosing


def is_scoring() -> bool:
    return any(span.name == _SCORING for span in _enclosing_spans())


def is_in_models_tool() -> bool:
    return any(span.type == "tool" for span in _enclosing_spans()) and not is_scoring()


def _news_in(messages: list[ChatMessage]) -> str:
    """What has been said to the model since its last reply."""
    news = ""
    for message in messages:
        error = message.error.message if isinstance(message, ChatMessageTool) and message.error else ""
        news = "" if message.role == "assistant" else news + message.text + error
    return news


def _was_shown(loss: _Loss) -> bool:
    if loss.events_before is None:
        return False
    notice = loss.error.detail.removeprefix("[")[:_NOTICE_START]
    for event in transcript().events[loss.events_before :]:
        if isinstance(event, SpanBeginEvent) and event.name == _SCORING:
            break
        if isinstance(event, ModelEvent) and not event.error and notice in _news_in(event.input):
            return True
    return False


class Faults:
    """Those of one sample, in any of its sandboxes."""

    def __init__(self) -> None:
        self._losses: list[_Loss] = []

    def record(self, seen: Observation) -> None:
        if seen.recoveries:
            recoveries = list(map(asdict, seen.recoveries))
            transcript().info(recoveries, source="lifeboat")
            store().set(_STORE_KEY, store().get(_STORE_KEY, []) + recoveries)

    def note(self, seen: Observation) -> Interrupted | None:
        """Returns the outcome's loss, if it has one."""
        self.record(seen)
        return self.note_error(_harness.fault_of(seen)) if _harness.has_loss(seen) else None

    def note_error(self, error: Interrupted) -> Interrupted:
        # Outside a sample there is no score to protect.
        if current_span_id():
            self._losses.append(_Loss(error, None if is_scoring() else len(transcript().events)))
        return error

    def unseen(self) -> Interrupted | None:
        self._losses = [loss for loss in self._losses if not _was_shown(loss)]
        return self._losses[0].error if self._losses else None

    def conclude(self) -> None:
        """Makes the sample an error if a loss was never shown. Inspect would still count the scores it has by now."""
        if loss := self.unseen():
            state = sample_state()
            for score in (state and state.scores or {}).values():
                score.value = math.nan
            raise loss
