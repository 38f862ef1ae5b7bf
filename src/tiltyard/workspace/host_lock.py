"""One measurement at a time on a host, and none while workers or gates run there."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path

_POLL_SECONDS = 0.05


@contextlib.asynccontextmanager
async def host_busy(on_wait: Callable[[], object] | None = None) -> AsyncIterator[None]:
    """Held while loading the host. Many may hold it. Do not nest it: a waiting measurement goes first."""
    async with contextlib.AsyncExitStack() as held:
        async with _locked("queue", fcntl.LOCK_SH, on_wait):
            await held.enter_async_context(_locked("load", fcntl.LOCK_SH, on_wait))
        yield


@contextlib.asynccontextmanager
async def host_quiet(on_wait: Callable[[], object] | None = None) -> AsyncIterator[None]:
    """Held while measuring. It keeps new work out, then waits for running work to end."""
    async with _locked("queue", fcntl.LOCK_EX, on_wait), _locked("load", fcntl.LOCK_EX, on_wait):
        yield


@contextlib.asynccontextmanager
async def _locked(name: str, mode: int, on_wait: Callable[[], object] | None) -> AsyncIterator[None]:
    path = Path(os.environ.get("TILTYARD_LOCK_DIR", "/tmp"), f"tiltyard-host-{name}.lock")
    async with file_lock(path, mode, on_wait):
        yield


@contextlib.asynccontextmanager
async def file_lock(
    path: Path, mode: int = fcntl.LOCK_EX, on_wait: Callable[[], object] | None = None
) -> AsyncIterator[None]:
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
