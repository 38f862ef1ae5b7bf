"""The base of every record, and the hash that identifies one."""

import hashlib
import json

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
