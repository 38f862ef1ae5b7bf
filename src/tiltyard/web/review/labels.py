"""The preferences file that reviewers' labels are appended to. It is all the state that review has."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tiltyard.errors import UsageError
from tiltyard.release.evidence.preferences import COLUMNS, Vote, load_preferences
from tiltyard.tables.writer import csv_text

_COLUMNS = (*COLUMNS, "criterion", "labelled_at")
_HEADER = csv_text(_COLUMNS, ())
NEW_FILE = "Name a new file with --output. `compare` takes --preferences more than once."


class LabelFile:
    """Several threads and processes can share one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._votes: Mapping[str, Sequence[Vote]] = {}
        self._version: tuple[int, int] | None = None

    def votes(self) -> Mapping[str, Sequence[Vote]]:
        """By case."""
        with self._locked():
            return self._read()

    def add(self, vote: Vote, criterion: str) -> None:
        """A reviewer's first label on a case stands, so a form that is sent twice counts once."""
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        row = [*(getattr(vote, column) for column in COLUMNS), criterion, now]
        with self._locked() as descriptor:
            votes = self._read()
            if any(other.reviewer == vote.reviewer for other in votes.get(vote.case_id, ())):
                return
            last = os.pread(descriptor, 1, os.fstat(descriptor).st_size - 1)
            line = ("" if last == b"\n" else "\r\n") + csv_text(_COLUMNS, [row]).removeprefix(_HEADER)
            self._append(descriptor, line)
            self._votes = {**votes, vote.case_id: (*votes.get(vote.case_id, ()), vote)}
            self._version = self._version_on_disk()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[int]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                start = os.pread(file.fileno(), 2 * len(_HEADER), 0).decode("utf-8-sig", errors="replace")
                if not start:
                    self._append(file.fileno(), _HEADER)
                elif start.splitlines()[:1] != _HEADER.splitlines():
                    message = f"{self.path} has other columns than those that review writes."
                    raise UsageError("not_labels", message, NEW_FILE)
                yield file.fileno()
        except OSError as error:
            raise UsageError("unwritable", f"Cannot write the labels: {error.strerror}.", NEW_FILE) from None

    def _append(self, descriptor: int, text: str) -> None:
        """Whole or not at all: on a full disk, half a row would spoil the file."""
        size, content = os.fstat(descriptor).st_size, text.encode(errors="backslashreplace")
        try:
            while content:
                content = content[os.write(descriptor, content) :]
            os.fsync(descriptor)
        except OSError:
            os.ftruncate(descriptor, size)
            raise

    def _read(self) -> Mapping[str, Sequence[Vote]]:
        if (version := self._version_on_disk()) != self._version:
            has_rows = version[0] > len(_HEADER)
            self._votes, self._version = load_preferences([self.path]).votes if has_rows else {}, version
        return self._votes

    def _version_on_disk(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns
