"""What the ledger holds of paid calls: which finished, which were cut off, and what they came to."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from sqlalchemy import Connection, select

from tiltyard.ledger.events import Event
from tiltyard.ledger.run_index import children
from tiltyard.ledger.schema import events as event_table
from tiltyard.ledger.schema import spend
from tiltyard.ledger.store import Ledger
from tiltyard.records.runs import CallFinished, CallStarted
from tiltyard.records.usage import Spend


def scopes_of(key: str) -> Iterator[str]:
    """Innermost first, and the empty one last."""
    while key:
        yield (key := key.rpartition("/")[0])


def finished_calls(events: Iterable[Event]) -> dict[str, CallFinished]:
    return {event.key: event.entry(CallFinished) for event in events if event.holds(CallFinished)}


def interrupted_calls(events: Sequence[Event]) -> list[str]:
    """A key is listed once for each time that it was begun and did not finish."""
    return unfinished(
        [event.key for event in events if event.holds(CallStarted)],
        [event.key for event in events if event.holds(CallFinished)],
    )


def unfinished(begun: Collection[str], finished: Iterable[str]) -> list[str]:
    """A key with calls under it is only their frame, and has no bill of its own."""
    still_open = Counter(begun) - Counter(finished)
    frames = {scope for key in begun for scope in scopes_of(key)} if still_open else set()
    return [key for key in still_open.elements() if key not in frames]


def spend_of(events: Sequence[Event]) -> Spend:
    usages = (event.entry(CallFinished).usage for event in events if event.holds(CallFinished))
    return Spend.of(usages, interrupted=len(interrupted_calls(events)))


def spend_by_run(connection: Connection, run_ids: Iterable[str]) -> dict[str, Spend]:
    """As `spend_of`, for many runs at once and without reading their entries."""
    found = {}
    for page in _pages(list(run_ids)):
        begun: dict[str, list[str]] = {run_id: [] for run_id in page}
        bills: dict[str, list[tuple[str, float | None]]] = {run_id: [] for run_id in page}
        # The type is tested here, since with it in the query SQLite would pick the index of types.
        entries = select(event_table.c.stream, event_table.c.type, event_table.c.key)
        for run_id, entry_type, key in connection.execute(entries.where(event_table.c.stream.in_(page))):
            if entry_type == CallStarted.entry_type:
                begun[run_id].append(key)
        paid = select(spend.c.run_id, spend.c.key, spend.c.cost_usd).where(spend.c.run_id.in_(page))
        for run_id, key, usd in connection.execute(paid):
            bills[run_id].append((key, usd))
        for run_id in page:
            cut_off = unfinished(begun[run_id], (key for key, _ in bills[run_id]))
            found[run_id] = Spend.of_costs((usd for _, usd in bills[run_id]), interrupted=len(cut_off))
    return found


def spend_under(ledger: Ledger, parent_id: str) -> Spend:
    """Of all the tasks of a batch."""
    run_ids = [row.run_id for row in children(ledger, parent_id)]
    return sum(ledger.database.read(lambda connection: spend_by_run(connection, run_ids)).values(), Spend())


def _pages(run_ids: list[str], size: int = 500) -> Iterator[list[str]]:
    return (run_ids[start : start + size] for start in range(0, len(run_ids), size))
