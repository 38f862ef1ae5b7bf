"""Only one process drives a run at a time. The lock goes when its holder does."""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from tiltyard.errors import UsageError
from tiltyard.ledger.store import Ledger


class RunBusyError(UsageError):
    def __init__(self, run_id: str) -> None:
        fix = f"Wait for it, or watch it with `tiltyard show {run_id}`."
        super().__init__("run_busy", f"Another process is working on the run {run_id}.", fix)


@contextlib.contextmanager
def driving(ledger: Ledger, run_id: str) -> Iterator[None]:
    hold = _file_lock if ledger.database.is_sqlite else _session_lock
    with hold(ledger, hashlib.sha256(run_id.encode()).hexdigest()[:15]) as acquired:
        if not acquired:
            raise RunBusyError(run_id)
        yield


@contextlib.contextmanager
def _file_lock(ledger: Ledger, name: str) -> Iterator[bool]:
    path = Path(f"{ledger.database.name}-locks", name)
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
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
        with contextlib.suppress(DBAPIError):
            connection.close()
