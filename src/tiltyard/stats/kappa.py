"""Agreement between two raters, beyond what their habits alone would give."""

from collections import Counter
from collections.abc import Hashable, Sequence


def cohens_kappa(labels: Sequence[tuple[Hashable, Hashable]]) -> float | None:
    """None where it is undefined: with no items, or when both raters only ever gave the same one label."""
    first, second = Counter(a for a, _ in labels), Counter(b for _, b in labels)
    count = len(labels)
    by_chance = sum(first[label] * second[label] for label in first)
    if by_chance == count**2:
        return None
    return (count * sum(a == b for a, b in labels) - by_chance) / (count**2 - by_chance)
