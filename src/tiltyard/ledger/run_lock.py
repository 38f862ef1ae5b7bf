"""Only one process drives a run at a time. The lock goes when its holder does."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from sqlalchemy import func, select, text
from sqlalchemy.exc import DBAPIError

from tiltyard.errors import UsageError
from tiltyard.ledger.store import Ledger

_TRIES = 10
_PAUSE_SECONDS = 0.02
_HELD = text(
    "SELECT 1 FROM pg_locks JOIN pg_database ON pg_database.oid = database AND datname = current_database()"
    " WHERE locktype = 'advisory' AND granted AND ((classid::bigint << 32) | objid::bigint) = :key"
)


class RunBusyError(UsageError):
    def __init__(self, run_id: str) -> None:
        fix = f"Wait for it, or watch it with `tiltyard show {run_id}`."
        super().__init__("run_busy", f"Another process is working on the run {run_id}.", fix)


@contextlib.contextmanager
def driving(ledger: Ledger, run_id: str) -> Iterator[None]:
    hold = _file_lock if ledger.database.is_sqlite else _session_lock
    with hold(ledger, _lock_name(run_id)) as acquired:
        if not acquired:
            raise RunBusyError(run_id)
        yield


def is_driven(ledger: Ledger, run_id: str) -> bool:
    """Whether any process holds the run now. Asking writes nothing."""
    name = _lock_name(run_id)
    if not ledger.database.is_sqlite:
        return bool(ledger.database.read(lambda connection: connection.scalar(_HELD, {"key": int(name, 16)})))
    try:
        with _lock_path(ledger, name).open() as file:
            return not _try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _lock_name(run_id: str) -> str:
    return hashlib.sha256(run_id.encode()).hexdigest()[:15]


def _lock_path(ledger: Ledger, name: str) -> Path:
    return Path(f"{ledger.database.name}-locks", name)


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _file_lock(ledger: Ledger, name: str) -> Iterator[bool]:
    path = _lock_path(ledger, name)
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        for _ in range(_TRIES):  # `is_driven` holds it for an instant.
            if _try_lock(file, fcntl.LOCK_EX):
                break
            time.sleep(_PAUSE_SECONDS)
        else:
            yield False
            return
        # The last holder removes the file, so this may be a lock on a file that is gone.
        acquired = path.exists() and path.stat().st_ino == os.fstat(file.fileno()).st_ino
        try:
            yield acquired
        finally:
            if acquired:
                path.unlink(missing_ok=True)


@contextlib.contextmanager
def _session_lock(ledger: Ledger, name: str) -> Iterator[bool]:
    connection = ledger.database.engine.connect()
    # Out of the pool, so that closing it ends the session and with it the lock.
    connection.detach()
    try:
        acquired = connection.scalar(select(func.pg_try_advisory_lock(int(name, 16))))
        connection.commit()
        yield bool(acquired)
    finally:
        # The server ends a closed session a moment later, and the next holder may come sooner.
        with contextlib.suppress(DBAPIError), contextlib.closing(connection):
            connection.execute(select(func.pg_advisory_unlock_all()))
