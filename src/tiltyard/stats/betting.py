"""An anytime-valid test that one stream of values in [0, 1] has a higher mean than another.

Values are gathered into blocks, each closed as soon as it holds both streams. The test bets on the difference
of a block's two means. Blocks compare like times with like, so a drift that moves both streams is no
evidence, and any split of the traffic will do. If the suspect is no higher, the capital is a nonnegative
supermartingale: by Ville's inequality it ever reaches 1/alpha with probability at most alpha.
"""

import math
from dataclasses import dataclass, field

# Small stakes find a slight excess among common events; large ones find a rare event quickly.
_STAKES = (0.05, 0.15, 0.35, 0.6, 0.9)
_HELD_BACK = 0.5
_RELEASE_BLOCKS = 100
_RICHEST = 1e12


@dataclass
class EProcess:
    """A mixture over stakes, and over the time at which the excess begins.

    Capital that is held back joins the game little by little, so a long good record cannot hide a late fault.
    """

    bets: int = 0
    capital: list[float] = field(default_factory=lambda: [(1 - _HELD_BACK) / len(_STAKES)] * len(_STAKES))

    @property
    def value(self) -> float:
        return sum(self.capital) + _reserve(self.bets)

    def bet(self, difference: float) -> None:
        """`difference` lies in [-1, 1], and is at most 0 on average under the null hypothesis."""
        fresh = (_reserve(self.bets) - _reserve(self.bets + 1)) / len(_STAKES)
        self.capital = [
            min((held + fresh) * (1 + stake * difference), _RICHEST)
            for held, stake in zip(self.capital, _STAKES, strict=True)
        ]
        self.bets += 1


def _reserve(bets: int) -> float:
    return _HELD_BACK / math.sqrt(1 + bets / _RELEASE_BLOCKS)


@dataclass
class ExcessTest:
    process: EProcess = field(default_factory=EProcess)
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0])
    counts: list[int] = field(default_factory=lambda: [0, 0])

    @property
    def between_blocks(self) -> bool:
        """Only now may the way of scoring values change."""
        return not any(self.counts)

    def add(self, value: float, *, suspect: bool) -> None:
        self.sums[suspect] += value
        self.counts[suspect] += 1
        if all(self.counts):
            self.process.bet(self.sums[1] / self.counts[1] - self.sums[0] / self.counts[0])
            self.drop_block()

    def drop_block(self) -> None:
        self.sums, self.counts = [0.0, 0.0], [0, 0]
