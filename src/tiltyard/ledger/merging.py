"""Adding an exported ledger's evidence to another. What is already there is left alone."""

import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path

from sqlalchemy import Connection, select

from tiltyard.ledger.archive import Counts, read_archive
from tiltyard.ledger.events import Event
from tiltyard.ledger.integrity import StoredArtifact
from tiltyard.ledger.schema import artifacts
from tiltyard.ledger.store import Ledger, insert_event, newest_event

_PAGE = 200


def import_ledger(ledger: Ledger, path: Path) -> Counts:
    """Returns what was new. The file is checked whole first, and an interrupted import can be repeated."""
    for _ in read_archive(path):
        pass
    merger, items = _Merger(ledger), read_archive(path)
    while page := list(itertools.islice(items, _PAGE)):
        merger.add_artifacts([item for item in page if isinstance(item, StoredArtifact)])
        merger.add_events([item for item in page if isinstance(item, Event)])
    return merger.added


class _Merger:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._present: dict[str, Counter[str]] = {}
        self.added = Counts()

    def add_artifacts(self, page: list[StoredArtifact]) -> None:
        database, query = (
            self._ledger.database,
            select(artifacts.c.id).where(artifacts.c.id.in_([each.id for each in page])),
        )
        known = set(database.read(lambda connection: connection.scalars(query).all())) if page else set()
        if rows := [artifact._asdict() for artifact in page if artifact.id not in known]:
            database.write(
                lambda connection: connection.execute(
                    database.insert(artifacts).on_conflict_do_nothing(), rows
                )
            )
            self.added.artifacts += len(rows)

    def add_events(self, page: list[Event]) -> None:
        fresh = [event for event in page if self._is_new(event)]

        def write(connection: Connection) -> None:
            # A stream that grew in both ledgers keeps both parts, so the chain is worked out afresh.
            for event in fresh:
                newest = newest_event(connection, event.stream)
                insert_event(
                    connection, replace(event, digest=event.digest_after(newest.digest if newest else ""))
                )

        if fresh:
            self._ledger.database.write(write)
            self.added.events += len(fresh)

    def _is_new(self, event: Event) -> bool:
        if event.stream not in self._present:
            self._present[event.stream] = Counter(
                each.digest_after("") for each in self._ledger.events(event.stream)
            )
        unmatched, content = self._present[event.stream], event.digest_after("")
        if unmatched[content] > 1:
            unmatched[content] -= 1
            return False
        return unmatched.pop(content, None) is None
