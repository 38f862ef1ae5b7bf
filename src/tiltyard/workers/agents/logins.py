"""Lending a saved login to any number of attempts, without ever spending its refresh token twice.

A refresh token works once, and whoever redeems it must live to save the next. An attempt can be confined,
raced or killed, so it is lent the access token alone. Renewal is left to the program itself, run as its user
would run it: outside any sandbox, one at a time, and to its end.
"""

import asyncio
import contextlib
import fcntl
import json
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from tiltyard.models.faults import classify_fault, tidy_message
from tiltyard.records.workers import ProviderFault
from tiltyard.workers.agents.output import Json, json_of

_COMPLAINT = re.compile(r"(?i)\berror: ([^\n\"\\]+)")
_LOCK_NAME = ".tiltyard-renewal.lock"
_WATCH_SECONDS = 0.2
_SECONDS_BETWEEN_RENEWALS = 60
# For a login whose end cannot be read. Programs renew within 300 seconds of it.
_SECONDS_BETWEEN_CHECKS = 180
_LONGEST_RENEWAL_SECONDS = 180


@dataclass(frozen=True)
class SavedLogin:
    """One that is renewed with a single-use token."""

    path: Path
    """Its file, which is missing if the system's keychain holds it."""
    expiry: Callable[[Json], float | None]
    """From the file's content, when the access token ends, in seconds since the epoch."""
    lendable: Callable[[Json], object]
    """The file's content without the refresh token."""
    renewal: tuple[str, ...]
    """A command that renews it if it is about to end. Empty where something else is paying."""
    early_seconds: float = 0
    """How long before the end that command is run."""
    renewal_variables: Mapping[str, str] = field(default_factory=dict)

    def seconds_left(self) -> float | None:
        ends = self.expiry(json_of(self.path))
        return None if ends is None else ends - time.time()

    def is_due(self) -> bool:
        """Where the end cannot be read, only the program can tell."""
        left = self.seconds_left()
        return bool(self.renewal) and (left is None or left <= self.early_seconds)


class LentLogin:
    """A copy for one attempt, which follows the saved login whoever renews that."""

    def __init__(self, login: SavedLogin, folder: Path) -> None:
        self.login = login
        self.path = folder / login.path.name
        self.content = ""
        """Empty while there is no file to copy."""
        self._complaint = ""

    def update(self) -> None:
        saved = json_of(self.login.path)
        if saved and (content := json.dumps(self.login.lendable(saved))) != self.content:
            overwrite(self.path, content)
            self.content = content

    async def renew(self, patience: float, *, refused: str | None = None) -> None:
        """If it is due, or its content is still what was `refused`.

        Being cancelled, or out of patience, ends the wait and never the renewal.
        """

        def is_needed() -> bool:
            is_refused = refused and refused == json.dumps(self.login.lendable(json_of(self.login.path)))
            return self.login.is_due() or bool(is_refused and self.login.renewal)

        if is_needed():
            self._complaint = "its renewal is taking too long"
            with contextlib.suppress(TimeoutError):
                renewal = asyncio.wrap_future(_start_renewal(self.login, is_needed))
                self._complaint = await asyncio.wait_for(renewal, min(patience, _LONGEST_RENEWAL_SECONDS))
        self.update()

    def fault(self, fix: str) -> ProviderFault | None:
        """Why it is of no use, if it has ended."""
        left = self.login.seconds_left()
        if not self.login.renewal or left is None or left > 0:
            return None
        message = "its login has expired and could not be renewed"
        message += f" ({self._complaint})" if self._complaint else ""
        if (cause := classify_fault(self._complaint).kind) in ("network", "server", "rate_limit"):
            return ProviderFault(kind=cause, message=message)
        return ProviderFault(kind="auth", message=f"{message}. If you are online, sign in again. {fix}")

    @contextlib.asynccontextmanager
    async def kept_fresh(self) -> AsyncIterator[None]:
        async def follow() -> None:
            while True:
                await asyncio.sleep(_WATCH_SECONDS)
                self.update()

        async def renew_when_due() -> None:
            while True:
                await asyncio.sleep(_WATCH_SECONDS * 5)
                await self.renew(_LONGEST_RENEWAL_SECONDS)

        async with in_background(follow), in_background(renew_when_due):
            yield


@contextlib.asynccontextmanager
async def in_background(upkeep: Callable[[], Coroutine[None, None, None]]) -> AsyncIterator[None]:
    task = asyncio.create_task(upkeep())
    try:
        yield
    finally:
        task.cancel()


def overwrite(path: Path, text: str) -> None:
    """In place, since a mount stays with the old file, and in one write, so that none reads half of it."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(text.encode().ljust(os.fstat(file.fileno()).st_size))


def _start_renewal(login: SavedLogin, is_needed: Callable[[], bool]) -> Future[str]:
    outcome: Future[str] = Future()
    outcome.set_running_or_notify_cancel()

    def renew() -> None:
        try:
            outcome.set_result(_renew_in_turn(login, is_needed))
        except OSError as error:
            outcome.set_result(f"{error.strerror}: {error.filename}")

    threading.Thread(target=renew, daemon=True).start()
    return outcome


def _renew_in_turn(login: SavedLogin, is_needed: Callable[[], bool]) -> str:
    """Returns what the last renewal complained of. The lock's file holds that, and its time."""
    saved = login.path.resolve()
    if saved.exists():
        # A token must not be spent where the next one could not be saved.
        saved.open("r+b").close()
    # Beside the login, so that every process and container that shares the one shares the other.
    with (saved.parent / _LOCK_NAME).open("a+", errors="replace") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            status = os.fstat(lock.fileno())
            pause = _SECONDS_BETWEEN_CHECKS if login.seconds_left() is None else _SECONDS_BETWEEN_RENEWALS
            is_recent = status.st_size and 0 <= time.time() - status.st_mtime < pause
            if is_needed() and not is_recent:
                complaint = _run_renewal(login, lock.fileno())
                lock.truncate(0)
                print(complaint, file=lock, flush=True)
            lock.seek(0)
            return lock.read().strip()
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)


def _run_renewal(login: SavedLogin, lock: int) -> str:
    """It inherits the lock, and needs no pipe or terminal, so it is safe even if this process is killed."""
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+", errors="replace") as errors:
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                login.renewal,
                cwd=empty,
                env={**os.environ, **login.renewal_variables, "PWD": empty},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[lock],
                start_new_session=True,
                timeout=_LONGEST_RENEWAL_SECONDS,
                check=False,
            )
        errors.seek(0)
        complaints = _COMPLAINT.findall(errors.read())
    return tidy_message(complaints[-1]) if complaints else ""
