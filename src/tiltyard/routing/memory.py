"""Keeping the router's experience in step with a ledger, through a stored snapshot."""

import contextlib
import itertools
from collections.abc import Iterable

from pydantic import ValidationError

from tiltyard.ledger.store import Ledger
from tiltyard.records.base import fingerprint
from tiltyard.routing.experience import Experience
from tiltyard.routing.lessons import Lesson, Relabelled, Taught
from tiltyard.routing.replay import Outcome

_CACHE = "routing.experience.1"
_LESSONS_PER_ENTRY = 2000


class Memory:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._experience: Experience | None = None

    def recall(self) -> Experience:
        """Reads only what has been taught since the snapshot."""
        experience = self._experience or self._stored()
        start, kinds = experience.position, {}
        if any(self._ledger.scan(Relabelled, after=start)):
            # A lesson cannot be unlearnt, so a correction means learning everything again.
            experience = Experience()
        if experience.position == 0:
            kinds = {event.stream: event.entry(Relabelled).kind for event in self._ledger.scan(Relabelled)}
        for event in self._ledger.scan(Taught, Relabelled, after=experience.position):
            lessons = event.entry(Taught).lessons if event.holds(Taught) else ()
            if kind := kinds.get(event.stream):
                lessons = tuple(lesson.model_copy(update={"kind": kind}) for lesson in lessons)
            experience.learn(lessons, event.at)
            experience.position = event.seq
        if experience.position != start:
            experience.settle()
            self._ledger.cache(_CACHE, experience.model_dump_json())
        self._experience = experience
        return experience

    def _stored(self) -> Experience:
        with contextlib.suppress(ValidationError):
            return Experience.model_validate_json(self._ledger.cached(_CACHE) or "{}")
        return Experience()


def import_outcomes(ledger: Ledger, outcomes: Iterable[Outcome]) -> int:
    """Teach recorded outcomes as prior evidence. Returns how many were new: the same table counts once."""
    by_task = sorted(outcomes, key=lambda outcome: fingerprint(outcome.task_id))
    stream = f"outcomes-{fingerprint(sorted(map(repr, by_task)))[:16]}"
    done = len(ledger.events(stream)) * _LESSONS_PER_ENTRY
    lessons = (
        Lesson(
            key=str(number),
            topic="outcome",
            kind=outcome.kind,
            task_id=outcome.task_id,
            worker=outcome.worker,
            accepted=outcome.accepted,
            cost_usd=outcome.cost_usd,
        )
        for number, outcome in enumerate(by_task[done:], done)
    )
    while page := tuple(itertools.islice(lessons, _LESSONS_PER_ENTRY)):
        ledger.append(stream, Taught(lessons=page))
    Memory(ledger).recall()
    return max(len(by_task) - done, 0)
