"""An event: one entry in a stream, chained by hash to the one before it."""

import builtins
import hashlib
import json
from dataclasses import dataclass
from typing import TypeVar

from tiltyard.records.base import Entry

E = TypeVar("E", bound=Entry)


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
        return entry_type.model_validate_json(self.payload)

    def digest_after(self, previous_digest: str) -> str:
        fields = [previous_digest, self.stream, self.type, self.key, self.at, self.payload]
        return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
