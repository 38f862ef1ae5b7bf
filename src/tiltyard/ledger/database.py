"""Connecting to SQLite or PostgreSQL, with transactions that outlast a busy or restarting server."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError

from tiltyard.errors import EvidenceError, UsageError
from tiltyard.waiting import say_waiting

T = TypeVar("T")

RECONNECT_SECONDS = 60.0
_BUSY_SECONDS = 120
_WRITERS_LOCK = 0x7117_7A2D
_LOCATION_FIX = "Give a file path, sqlite:///PATH, or postgresql://USER@HOST/DATABASE."


class LedgerError(EvidenceError):
    pass


class Database:
    def __init__(self, location: str | Path) -> None:
        self.url = _parse(location)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(self.url) if self.is_sqlite else _postgres_engine(self.url)
        self.patience = 0.0
        """Seconds to wait for a lost server. None at first, so that a wrong address fails at once."""

    @property
    def name(self) -> str:
        return str(self.url.database) if self.is_sqlite else self.url.set(query={}).render_as_string()

    def read(self, work: Callable[[Connection], T]) -> T:
        return self._transaction(work, opening=None)

    def write(self, work: Callable[[Connection], T]) -> T:
        """Writers take turns, so positions become visible in order and a reader can resume from one."""
        lock = "BEGIN IMMEDIATE" if self.is_sqlite else f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
        return self._transaction(work, opening=lock)

    def shrink(self) -> None:
        """Give back the room of removed rows. PostgreSQL uses it again by itself."""
        for statement in ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)") if self.is_sqlite else ():
            self._transaction(lambda connection: None, opening=statement)

    def insert(self, table: Table) -> Any:
        """An insert that offers the `on_conflict_` clauses."""
        if self.is_sqlite:
            from sqlalchemy.dialects import sqlite

            return sqlite.insert(table)
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    def _transaction(self, work: Callable[[Connection], T], opening: str | None) -> T:
        began = time.monotonic()
        deadline = began + (_BUSY_SECONDS if self.is_sqlite else self.patience)
        while True:
            try:
                with self.engine.connect() as connection:
                    if opening:
                        connection.exec_driver_sql(opening)
                    result = work(connection)
                    connection.commit()
                    return result
            except DBAPIError as error:
                if not self._may_pass(error) or time.monotonic() > deadline:
                    raise self._refusal(error) from error
                say_waiting(f"the ledger {self.name}, which is busy or out of reach", began)
                time.sleep(0.2)

    def _may_pass(self, error: DBAPIError) -> bool:
        if self.is_sqlite:
            # Switching a new file to WAL does not wait for other processes by itself.
            return "locked" in str(error.orig)
        return isinstance(error, OperationalError | InterfaceError) and "No space" not in str(error.orig)

    def _refusal(self, error: DBAPIError) -> LedgerError:
        cause = " ".join(str(error.orig).split())
        fix = (
            "Check that it is a Tiltyard ledger, reachable, and on a disk with room. Stored evidence is kept."
        )
        return LedgerError("ledger_unavailable", f"The ledger {self.name} cannot be used: {cause}.", fix)


def _parse(location: str | Path) -> URL:
    if "://" not in str(location):
        return URL.create("sqlite", database=str(Path(location).expanduser().absolute()))
    try:
        url = make_url(str(location))
    except (ArgumentError, ValueError) as error:
        raise UsageError("bad_ledger", "The ledger's URL cannot be read.", _LOCATION_FIX) from error
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database:
        return _parse(url.database)
    raise UsageError("bad_ledger", f"A ledger cannot be kept at {url.render_as_string()}.", _LOCATION_FIX)


def _sqlite_engine(url: URL) -> Engine:
    # Without an isolation level the driver begins nothing by itself, and `write` chooses the lock.
    engine = create_engine(url, connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None})
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = NORMAL"))
    return engine


def _postgres_engine(url: URL) -> Engine:
    try:
        return create_engine(url, connect_args={"connect_timeout": 5})
    except ImportError as error:
        fix = 'Install Tiltyard with its `postgres` extra: pip install ".[postgres]".'
        raise UsageError("missing_extra", "A PostgreSQL ledger needs the psycopg driver.", fix) from error
