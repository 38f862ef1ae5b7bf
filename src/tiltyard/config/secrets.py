"""Which environment variables are secret, and how their values are kept out of logs."""

import os
import re
from collections.abc import Iterable

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(
    r"(^|_)(API_?KEYS?|KEYS?|TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|AUTH|PAT|CUSTOM_HEADERS)($|_)"
    r"|^PGPASSWORD$|^TILTYARD_LEDGER$|^OPENCODE_CONFIG_CONTENT$",
    re.IGNORECASE,
)
_KEY_SHAPES = (
    r"\bsk-[A-Za-z0-9_-]{20,}",
    r"\bAIza[A-Za-z0-9_-]{35}",
    r"\bgh[pousr]_[A-Za-z0-9]{30,}",
    r"\bhf_[A-Za-z0-9]{30,}",
    r"\bAKIA[A-Z0-9]{16}\b",
)
# Shorter values, such as "1" or "true", would blank out ordinary text.
_SHORTEST_SECRET = 8


def is_secret(name: str, also: Iterable[str] = ()) -> bool:
    return name in also or _SECRET_NAME.search(name) is not None


def redact(text: str, also: Iterable[str] = ()) -> str:
    """Blank the values of this process's secret variables, and anything shaped like a well-known key."""
    names = set(also)
    values = {
        value
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST_SECRET and is_secret(name, names)
    }
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, REDACTED)
    return re.sub("|".join(_KEY_SHAPES), REDACTED, text)
