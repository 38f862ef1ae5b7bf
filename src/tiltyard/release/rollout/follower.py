"""Keeps one process's view of a rollout fresh, so that no request waits for the ledger."""

import logging
import threading
import time
from collections.abc import Callable

from tiltyard.errors import TiltyardError
from tiltyard.ledger.store import Ledger
from tiltyard.release.rollout.entries import control_stream
from tiltyard.release.rollout.state import Standing, standing_after

_POLL_SECONDS = 0.2
LEASE_SECONDS = 0.9
"""How long one reading is believed. That, not the polling, is what bounds the kill switch's delay."""

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, name: str, open_ledger: Callable[[], Ledger]) -> None:
        self.name = name
        self.ledger: Ledger | None = None
        self.standing: Standing | None = None
        self.has_tried = threading.Event()
        self._open_ledger = open_ledger
        self._seq, self._read_at, self._failing = 0, -LEASE_SECONDS, False
        self._closing = threading.Event()
        threading.Thread(target=self._follow, name=f"rollout {name}: follow", daemon=True).start()

    @property
    def is_fresh(self) -> bool:
        # The wall clock, because the monotonic one stands still while a machine is suspended.
        return 0 <= time.time() - self._read_at < LEASE_SECONDS

    def close(self) -> None:
        self._closing.set()

    def _follow(self) -> None:
        while True:
            self._try_reading()
            self.has_tried.set()
            if self._closing.wait(_POLL_SECONDS):
                break
        if self.ledger:
            self.ledger.close()

    def _try_reading(self) -> None:
        try:
            self._read()
            self._failing = False
        except Exception as error:
            if not self._failing:
                expected = isinstance(error, TiltyardError)
                log.warning("The champion serves %s for now. %s", self.name, error, exc_info=not expected)
            self._failing = True

    def _read(self) -> None:
        self.ledger = self.ledger or self._open_ledger()
        asked_at = time.time()
        if events := self.ledger.events(control_stream(self.name), after=self._seq):
            self.standing, self._seq = standing_after(self.standing, events), events[-1].seq
        self._read_at = asked_at
