"""The centre of paired differences, with bounds from Wilcoxon's signed-rank test."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np


class Shift:
    """Assumes only that the differences are symmetric about their centre. Ties make the bounds wider."""

    def __init__(self, differences: Sequence[float]) -> None:
        values = np.asarray(differences, dtype=float)
        self._count = len(values)
        rows, columns = np.triu_indices(self._count)
        self._averages = np.sort(values[rows] + values[columns]) / 2
        self.estimate = float(np.median(self._averages))
        """Hodges and Lehmann's: the median of the averages of every two differences."""

    def bounds(self, alpha: float) -> tuple[float, float]:
        """Each is wrong with a chance of at most `alpha`. Too few differences give infinite bounds."""
        rank = _critical_rank(self._count, alpha)
        if rank < 0:
            return -math.inf, math.inf
        return float(self._averages[rank]), float(self._averages[-1 - rank])


@cache
def _critical_rank(count: int, alpha: float) -> int:
    """The largest rank sum that fair signs reach, or fall short of, with a chance of at most `alpha`."""
    chances = np.zeros(count * (count + 1) // 2 + 1)
    chances[0] = 1.0
    for rank in range(1, count + 1):
        chances[rank:] += chances[:-rank].copy()
        chances /= 2
    return int(np.searchsorted(np.cumsum(chances), alpha, side="right")) - 1
