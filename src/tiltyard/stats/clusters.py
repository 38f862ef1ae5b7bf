"""Whether one stream of values is higher than another once each cluster of related values counts once."""

import math
from dataclasses import dataclass, field

_REMEMBERED = 10_000


@dataclass
class ClusterMeans:
    """One stream. Old values fade, so that a long record cannot hide a late change."""

    totals: dict[int, tuple[float, float]] = field(default_factory=dict)
    """Each cluster's sum and count."""
    added: int = 0

    def add(self, cluster: int, value: float) -> None:
        total, count = self.totals.get(cluster, (0.0, 0.0))
        self.totals[cluster] = (total + value, count + 1)
        self.added += 1
        if self.added % _REMEMBERED == 0:
            self.totals = {key: (total / 2, count / 2) for key, (total, count) in self.totals.items()}

    @property
    def means(self) -> list[float]:
        return [total / count for total, count in self.totals.values()]


def excess_p_value(suspect: list[float], other: list[float]) -> float | None:
    """Student's one-sided test. None where the values are too few to show how much they vary."""
    from scipy.special import stdtr

    freedom = len(suspect) + len(other) - 2
    if not (suspect and other and freedom):
        return None
    high, low = sum(suspect) / len(suspect), sum(other) / len(other)
    squares = sum((value - high) ** 2 for value in suspect) + sum((value - low) ** 2 for value in other)
    error = math.sqrt(squares / freedom * (1 / len(suspect) + 1 / len(other)))
    return float(stdtr(freedom, (low - high) / error)) if error else float(high <= low)
