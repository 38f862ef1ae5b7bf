"""Noticing that a worker's results on a kind no longer fit the belief: Page's CUSUM test, once each way."""

import math
from typing import NamedTuple

from tiltyard.stats.gaussian import pdf, quantile

# The change each test looks for, as a factor on the odds of acceptance.
WORSE, BETTER = 1 / 10, 10.0
# Log likelihood ratio that raises the alarm. A steady worker reaches it about once in thousands of attempts.
ALARM = 6.0


class Streak(NamedTuple):
    """The attempts since the belief last explained the results better than a change does."""

    surprise: float = 0.0
    attempts: int = 0
    accepted: int = 0
    expected: float = 0.0

    def extended(self, odds_factor: float, chance: float, accepted: bool) -> "Streak":
        ratio = (odds_factor if accepted else 1.0) / (1 - chance + odds_factor * chance)
        surprise = self.surprise + math.log(ratio)
        if surprise <= 0:
            return Streak()
        return Streak(surprise, self.attempts + 1, self.accepted + accepted, self.expected + chance)

    @property
    def alarming(self) -> bool:
        return self.surprise >= ALARM

    def shift(self) -> tuple[float, float]:
        """How far the streak lies from what was expected, in probits, and the precision of that figure."""
        rate = (self.accepted + 0.25) / (self.attempts + 0.5)
        expected = min(max(self.expected / self.attempts, 0.001), 0.999)
        precision = self.attempts * pdf(quantile(rate)) ** 2 / (rate * (1 - rate))
        return quantile(rate) - quantile(expected), precision
