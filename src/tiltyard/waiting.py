"""Saying what a command waits for, from any layer. With no logging set up, Python prints it on stderr."""

import logging
import time

QUIET_SECONDS = 2.0
"""A shorter wait is not worth a line."""
_REPEAT_SECONDS = 60

log = logging.getLogger("tiltyard.waiting")
_last_said: dict[str, float] = {}


def say_waiting(what: str, since: float | None = None) -> None:
    """Call it on every pass of a waiting loop. `since` is when that began, by `time.monotonic()`."""
    now = time.monotonic()
    if since is not None and now - since < QUIET_SECONDS:
        return
    if what not in _last_said or now - _last_said[what] >= _REPEAT_SECONDS:
        _last_said[what] = now
        log.warning("Waiting for %s.", what)
