"""Removing old logs from a ledger. A tombstone among the entries accounts for each."""

import itertools
import re
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, func, select

from tiltyard.ledger.schema import allowing_removal, artifacts, events
from tiltyard.ledger.store import Ledger, append_within
from tiltyard.records.runs import Reclaimed

ARTIFACT_ID = re.compile(r'_id":"([0-9a-f]{64})"')
_STREAM = "upkeep"
_PAGE = 500


def stored_bytes(ledger: Ledger, ids: Iterable[str]) -> dict[str, int]:
    """Of those that are still there."""
    sizes = select(artifacts.c.id, func.length(artifacts.c.deflated))
    found: dict[str, int] = {}
    for page in _pages(ids):
        query = sizes.where(artifacts.c.id.in_(page))
        found |= ledger.database.read(lambda connection: dict(connection.execute(query).all()))  # noqa: B023
    return found


def remove_artifacts(ledger: Ledger, ids: Collection[str], *, unused_at: int) -> None:
    """`unused_at` is the position up to which nothing needs them. One that a later entry names stays."""

    def write(connection: Connection) -> None:
        later = connection.scalars(select(events.c.payload).where(events.c.seq > unused_at))
        with allowing_removal(connection):
            for page in _pages(set(ids).difference(*map(ARTIFACT_ID.findall, later))):
                connection.execute(artifacts.delete().where(artifacts.c.id.in_(page)))
                append_within(connection, _STREAM, Reclaimed(artifact_ids=page))

    if ids:
        ledger.database.write(write)
        ledger.database.shrink()


def _pages(ids: Iterable[str]) -> Iterable[tuple[str, ...]]:
    ordered = iter(sorted(ids))
    return iter(lambda: tuple(itertools.islice(ordered, _PAGE)), ())
