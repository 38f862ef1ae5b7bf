"""An event: one entry in a stream, chained by hash to the one before it."""

import builtins
import hashlib
import json
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from tiltyard.errors import EvidenceError
from tiltyard.records.base import Entry

E = TypeVar("E", bound=Entry)


def damaged(how: str) -> EvidenceError:
    fix = "Run `tiltyard verify`. `tiltyard export` saves all that is sound, for `import` into a new ledger."
    return EvidenceError("ledger_damaged", f"The ledger is damaged: {how}.", fix)


@dataclass(frozen=True, slots=True)
class Event:
    seq: int
    """Its position in this ledger. An export keeps the order, not the number."""
    stream: str
    """A run's id, or the name of another history."""
    type: str
    key: str
    at: float
    payload: str
    digest: str

    def holds(self, entry_type: builtins.type[Entry]) -> bool:
        return self.type == entry_type.entry_type

    def entry(self, entry_type: builtins.type[E]) -> E:
        try:
            return entry_type.model_validate_json(self.payload)
        except ValidationError as error:
            raise damaged(
                f"the entry {self.seq} of {self.stream} cannot be read, unless a newer Tiltyard wrote it"
            ) from error

    def digest_after(self, previous_digest: str) -> str:
        fields = [previous_digest, self.stream, self.type, self.key, self.at, self.payload]
        return hashlib.sha256(json.dumps(fields, default=repr).encode()).hexdigest()


def intact(stream: list[Event]) -> list[Event]:
    """Nothing may be done on the word of an entry that was altered."""
    for before, event in zip((None, *stream), stream, strict=False):
        if event.digest != event.digest_after(before.digest if before else ""):
            raise damaged(f"the entry {event.seq} of {event.stream} was altered, or one before it removed")
    return stream
