"""Turns on one host, across processes: for measurements, for gates that must run alone, and for ports."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

_POLL_SECONDS = 0.05

OnWait = Callable[[], object] | None


def host_busy(on_wait: OnWait = None) -> AbstractAsyncContextManager[None]:
    """Held while loading the host. Many may hold it. Do not nest it: a waiting measurement goes first."""
    return turn("host", alone=False, on_wait=on_wait)


def host_quiet(on_wait: OnWait = None) -> AbstractAsyncContextManager[None]:
    """Held while measuring. It keeps new work out, then waits for running work to end."""
    return turn("host", alone=True, on_wait=on_wait)


@contextlib.asynccontextmanager
async def turn(name: str, *, alone: bool, on_wait: OnWait = None) -> AsyncIterator[None]:
    """One who waits to be alone keeps newcomers out, and so cannot be starved."""
    folder, mode = (
        Path(os.environ.get("TILTYARD_LOCK_DIR", "/tmp")),
        fcntl.LOCK_EX if alone else fcntl.LOCK_SH,
    )
    async with contextlib.AsyncExitStack() as held:
        async with file_lock(folder / f"tiltyard-{name}-queue.lock", mode, on_wait):
            await held.enter_async_context(file_lock(folder / f"tiltyard-{name}-load.lock", mode, on_wait))
        yield


@contextlib.asynccontextmanager
async def file_lock(path: Path, mode: int = fcntl.LOCK_EX, on_wait: OnWait = None) -> AsyncIterator[None]:
    """Works across processes and users, and is released when its holder dies."""
    descriptor = _open_for_all_users(path)
    try:
        while not _try_lock(descriptor, mode):
            if on_wait:
                on_wait()
                on_wait = None
            await asyncio.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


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
