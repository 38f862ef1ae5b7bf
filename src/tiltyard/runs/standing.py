"""Where a run stands now, with what people have done since its decision. Every list and page asks here."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from tiltyard.ledger.events import Event
from tiltyard.ledger.run_index import RunRow
from tiltyard.ledger.schema import events
from tiltyard.ledger.store import Ledger
from tiltyard.records.runs import Applied, RunReopened
from tiltyard.runs.activity import state_of
from tiltyard.runs.entries import Feedback, PullRequest

CONTESTED_MODES = ("task", "optimize")
"""A batch or a trial admits nothing itself, and only finishes."""
OVERTURNED = ("rejected", "reverted")
_DEEDS = (Applied, Feedback, PullRequest, RunReopened)
_PAGE = 500


@dataclass(frozen=True)
class RunStanding:
    status: str
    """The decision, or `finished`, `rejected`, `reverted`, `queued`, `running` or `interrupted`."""
    taken_attempt_id: str | None
    """The one that was applied or offered, or else the winner."""
    is_applied: bool
    review: str | None
    """The last word on that attempt."""


def standing_of(ledger: Ledger, row: RunRow, its_events: Iterable[Event]) -> RunStanding:
    """Of the events, only those that tell of people's deeds are needed."""
    taken, is_applied, reviews = row.winner_attempt_id, False, dict[str | None, str]()
    for event in its_events:
        if event.holds(RunReopened):
            taken, is_applied, reviews = row.winner_attempt_id, False, {}
        elif event.holds(PullRequest):
            taken = event.entry(PullRequest).attempt_id
        elif event.holds(Applied):
            taken, is_applied = event.entry(Applied).attempt_id or taken, True
            if reviews.get(taken) in OVERTURNED:  # Whoever applies it has changed their mind.
                del reviews[taken]
        elif event.holds(Feedback) and (said := event.entry(Feedback)).review:
            reviews[said.attempt_id] = said.review
    review = reviews.get(taken)
    if row.decision is None:
        status: str = state_of(ledger, row.run_id, None)
    elif row.decision == "admit" and row.mode not in CONTESTED_MODES:
        status = "finished"
    else:
        status = review if review and review in OVERTURNED else row.decision
    return RunStanding(status, taken, is_applied, review)


def standings(ledger: Ledger, rows: Sequence[RunRow]) -> list[RunStanding]:
    """Without reading the rest of their events."""
    deeds, names = defaultdict(list), {each.entry_type for each in _DEEDS}
    touched = [row.run_id for row in rows if row.review]
    for start in range(0, len(touched), _PAGE):
        # `|| ''` keeps SQLite from choosing the index of types.
        wanted = events.c.stream.in_(touched[start : start + _PAGE]) & events.c.type.concat("").in_(names)
        query = select(events).where(wanted).order_by(events.c.seq)
        for found in ledger.database.read(lambda connection: connection.execute(query).all()):  # noqa: B023
            deeds[found.stream].append(Event(*found))
    return [standing_of(ledger, row, deeds[row.run_id]) for row in rows]
