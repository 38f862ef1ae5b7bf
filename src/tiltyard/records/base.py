"""The base of every record, and the hashes that identify records and artifacts."""

import hashlib
import json
from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Frozen, typed and serialisable. Validators are built on first use, which keeps start-up short."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


def fingerprint(value: object) -> str:
    """The SHA-256 of a record or of JSON data, whatever the order of its keys.

    Defaults are left out, so a field added in a later version changes no stored hash.
    """
    data = value.model_dump(mode="json", exclude_defaults=True) if isinstance(value, BaseModel) else value
    return hashlib.sha256(json.dumps(data, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


class Entry(Record):
    """A record that the ledger stores. `entry_type` is written beside it, and must never change."""

    entry_type: ClassVar[str]


class Artifacts(dict[str, bytes]):
    """Prompts, patches and logs on their way to the ledger, by the SHA-256 of their content."""

    def add(self, content: bytes | str) -> str:
        data = content.encode(errors="replace") if isinstance(content, str) else content
        artifact_id = hashlib.sha256(data).hexdigest()
        self[artifact_id] = data
        return artifact_id


def printable(text: str) -> str:
    """File names and arguments can hold bytes that are not UTF-8, which JSON cannot carry."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace").replace("\0", "\\0")
