"""How templates write numbers, times and text that others wrote."""

import re
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from markupsafe import Markup, escape

from tiltyard.records.base import fingerprint
from tiltyard.records.usage import dollars
from tiltyard.records.words import counted, listed, visible
from tiltyard.report.samples import samples_chart

SHOWN_CHARACTERS = 40_000
_TONES = {
    ("good", "✓"): "admit passed pass promote accepted corrected improved adopted finished applied",
    ("bad", "✗"): "reject failed fail block rejected reverted worse killed rolled_back",
    ("bad", "⊘"): "disqualified",
    ("wait", "?"): "ask split hold asked needs_review review inconclusive open",
    ("void", "!"): "invalid rerun interrupted",
    ("busy", "▸"): "unfinished running",
}
_MARKS = {status: mark for mark, statuses in _TONES.items() for status in statuses.split()}


def tone(status: str) -> str:
    return _MARKS.get(status, ("plain", ""))[0]


def glyph(status: str) -> str:
    return _MARKS.get(status, ("", "="))[1]


def clipped(text: str, room: int = SHOWN_CHARACTERS) -> str:
    """Keeps both ends, since a log's verdict is at its end."""
    if len(text) <= room:
        return text
    return f"{text[: room // 2]}\n[{len(text) - room:,} characters left out]\n{text[-room // 2 :]}"


def prose(text: str) -> Markup:
    """A sentence whose `commands` are set as code. Nothing else in it is markup."""
    parts = re.split(r"`([^`\n]+)`", visible(clipped(text, 4000)))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if place % 2 else escape(part)
        for place, part in enumerate(parts)
    )


def headline(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= 140 else f"{line[:139]}…"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(at))


def money(usd: float | None) -> str:
    return re.sub(r"(\.\d\d)00$", r"\1", dollars(usd))


def percent(share: float | None, digits: int = 0) -> str:
    return "-" if share is None else f"{share:.{digits}%}"


def signed(share: float | None) -> str:
    return "-" if share is None else f"{share:+.1%}"


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (tone, glyph, clipped, prose, headline, duration, moment)},
    **{each.__name__: each for each in (percent, signed, money, counted, listed, samples_chart)},
    "anchor": lambda name: fingerprint(name)[:12],
    "number": lambda count: f"{count:,}",
    "segment": lambda name: quote(name, safe=""),
    "words": lambda name: name.replace("_", " "),
}
