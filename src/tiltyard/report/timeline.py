"""A run's attempts on one time axis, the unfinished ones too."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from tiltyard.records.evidence import Attempt
from tiltyard.records.runs import CallStarted
from tiltyard.runs.state import Run


@dataclass(frozen=True)
class Lane:
    attempt_id: str
    worker: str
    status: str
    start: float
    seconds: float
    attempt: Attempt | None = None


@dataclass(frozen=True)
class Timeline:
    lanes: Sequence[Lane]
    start: float
    seconds: float


def timeline_of(run: Run, *, is_running: bool) -> Timeline:
    lanes = [
        Lane(each.attempt_id, each.worker, each.status, each.started_at, each.seconds, each)
        for each in run.attempts
    ]
    if run.ruling is None:
        lanes += _unfinished(run, is_running)
    start = min((lane.start for lane in lanes), default=0.0)
    end = max((lane.start + lane.seconds for lane in lanes), default=0.0)
    return Timeline(lanes, start, max(end - start, 1e-3))


def _unfinished(run: Run, is_running: bool) -> list[Lane]:
    """The clock of an interrupted run stops at the last thing that it recorded."""
    now, begun = (time.time(), "running") if is_running else (run.events[-1].at, "interrupted")
    calls = (event for event in reversed(run.events) if event.holds(CallStarted))
    began = {event.key.partition("/")[0]: event.at for event in calls}
    lanes = []
    for start in run.pending:
        status, at = (begun, began[start.attempt_id]) if start.attempt_id in began else ("queued", now)
        lanes.append(Lane(start.attempt_id, start.worker, status, at, now - at))
    return lanes
