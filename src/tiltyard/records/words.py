"""Small pieces of the sentences that Tiltyard writes."""

import itertools
from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], room: int = 90) -> str:
    """As many as fit in about `room` characters, and always the first."""
    lengths = itertools.accumulate(len(name) + 2 for name in names)
    shown = names[: max(1, sum(length <= room for length in lengths))]
    rest = f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""
    return ", ".join(name if len(name) <= 2 * room else f"{name[: 2 * room]}..." for name in shown) + rest
