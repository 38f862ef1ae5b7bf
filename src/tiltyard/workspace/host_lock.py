"""Turns on one host, across processes: for measurements, for gates that must run alone, and for ports."""

import asyncio
import contextlib
import fcntl
import os
import re
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from tiltyard import waiting
from tiltyard.records.words import listed

_POLL_SECONDS = 0.05


def host_busy() -> AbstractAsyncContextManager[None]:
    """Held while loading the host. Many may hold it. Do not nest it: a waiting measurement goes first."""
    return turn("host", "a measurement, which needs this host to itself", alone=False)


def host_quiet() -> AbstractAsyncContextManager[None]:
    """Held while measuring. It keeps new work out, then waits for running work to end."""
    return turn("host", "other work on this host to end, so as to measure", alone=True)


@contextlib.asynccontextmanager
async def turn(name: str, awaited: str, *, alone: bool) -> AsyncIterator[None]:
    """One who waits to be alone keeps newcomers out, and so cannot be starved."""
    folder, mode = (
        Path(os.environ.get("TILTYARD_LOCK_DIR", "/tmp")),
        fcntl.LOCK_EX if alone else fcntl.LOCK_SH,
    )
    async with contextlib.AsyncExitStack() as held:
        async with file_lock(folder / f"tiltyard-{name}-queue.lock", awaited, mode):
            await held.enter_async_context(file_lock(folder / f"tiltyard-{name}-load.lock", awaited, mode))
        yield


@contextlib.asynccontextmanager
async def file_lock(path: Path, awaited: str, mode: int = fcntl.LOCK_EX) -> AsyncIterator[None]:
    """Works across processes and users, and goes when its holder dies. `awaited` ends "Waiting for"."""
    descriptor, since, holders = _open_for_all_users(path), time.monotonic(), None
    try:
        while not _try_lock(descriptor, mode):
            if time.monotonic() - since >= waiting.QUIET_SECONDS:
                holders = _holders(descriptor) if holders is None else holders
                waiting.say_waiting(awaited + holders)
            await asyncio.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


def _holders(descriptor: int) -> str:
    """The other processes that hold it, in brackets, where the system tells."""
    try:
        locks = Path("/proc/locks").read_text()
    except OSError:
        return ""
    found = re.findall(rf"^\d+: FLOCK +\w+ +\w+ +(\d+) \w+:\w+:{os.fstat(descriptor).st_ino} ", locks, re.M)
    others = sorted(set(found) - {"0", str(os.getpid())})
    return f" (process {listed(others)})" if others else ""


def _open_for_all_users(path: Path) -> int:
    # Linux refuses O_CREAT on another user's file in /tmp, even when it exists.
    with contextlib.suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o644)
        return descriptor
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
