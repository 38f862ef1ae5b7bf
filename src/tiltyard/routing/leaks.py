"""How often a gate lets a wrong patch through: the leaks that reviews found, against what it caught."""

from dataclasses import dataclass
from typing import NamedTuple

WEAK_LEAK = 0.8
"""Of real agents' wrong patches, 79% pass a project's existing tests."""
# How many wrong patches it takes to outweigh the prior, and for one kind to differ from the rest.
PRIOR_WEIGHT, KIND_WEIGHT = 10, 20
# Workers are seldom wrong more often than this, so a gate that fails as many cannot be leaking much.
MOST_WRONG = 0.6
# A gate that catches fewer attempts than this may be checking nothing.
FEWEST_CAUGHT = 0.005
# Reviews that find more wrong patches than this for each right one are complaints, and no fair sample.
FAIR_ODDS = 2


class Leak(NamedTuple):
    """Chances for a wrong patch."""

    passes: float
    unreported: float
    """Once it has passed, nobody complains of it. Below 1 only where people report just what went wrong."""


@dataclass
class GateRecord:
    """One strength of gate on one kind. `right` and `wrong` are reviews of its passes."""

    caught: int = 0
    passed: int = 0
    right: float = 0.0
    wrong: float = 0.0

    @property
    def sampled_wrong(self) -> float:
        return min(self.wrong, FAIR_ODDS * self.right)

    @property
    def coverage(self) -> float:
        """The share of passes that get a review, whatever it finds."""
        return min((self.right + self.sampled_wrong) / max(self.passed, 1), 1.0)

    @property
    def has_teeth(self) -> bool:
        return self.caught > FEWEST_CAUGHT * self.passed

    def leak(self, prior: float, weight: float) -> float:
        # Every failure is seen but only some leaks, so the failures are thinned to match.
        seen = self.sampled_wrong + self.coverage * self.caught
        sampled = (self.sampled_wrong + prior * weight) / (seen + weight)
        at_least = (self.wrong + prior * weight) / (self.wrong + self.caught + weight)
        return max(sampled, at_least)


class Gates:
    def __init__(self) -> None:
        self.records: dict[bool, dict[str, GateRecord]] = {True: {}, False: {}}
        """By whether the gate is weak, then by kind."""

    def record(self, kind: str, weak: bool) -> GateRecord:
        return self.records[weak].setdefault(kind, GateRecord())

    def overall(self, weak: bool) -> GateRecord:
        total = GateRecord()
        for record in self.records[weak].values():
            total.caught += record.caught
            total.passed += record.passed
            total.right += record.right
            total.wrong += record.wrong
        return total

    def leak(self, kind: str, weak: bool) -> Leak:
        overall, own = self.overall(weak), self.records[weak].get(kind, GateRecord())
        failing = overall.caught / (overall.caught + overall.passed + PRIOR_WEIGHT)
        prior = min(max(1 - failing / MOST_WRONG, 0.0), WEAK_LEAK) if weak else 0.0
        passes = own.leak(overall.leak(prior, PRIOR_WEIGHT), KIND_WEIGHT)
        leaked = max(overall.wrong, overall.caught * passes / (1 - passes))
        complained_of = (overall.wrong - overall.sampled_wrong) / (leaked + PRIOR_WEIGHT)
        return Leak(passes, 1 - complained_of)
