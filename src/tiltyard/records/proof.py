"""How well a patch is proved: the levels, and the steps of evidence that lead to one."""

from typing import Literal, get_args

from tiltyard.records.base import Record
from tiltyard.records.evidence import Check

Level = Literal["none", "judged", "self_tested", "corroborated", "verified"]
LEVELS: tuple[Level, ...] = get_args(Level)
"""Weakest first."""
DEFAULT_REQUIRED: Level = "judged"


def reaches(level: Level, required: Level) -> bool:
    return LEVELS.index(level) >= LEVELS.index(required)


class ProofStep(Record):
    """One piece of evidence about one attempt. `invalid` means that it is missing."""

    name: str
    check: Check
    finding: str
    proves: Level = "none"


class Reviews(Record):
    """How the patches at one level turned out."""

    right: int = 0
    wrong: int = 0

    @property
    def total(self) -> int:
        return self.right + self.wrong


class Proof(Record):
    level: Level
    chance: float | None = None
    """The estimated share of such patches that are right."""
    reviews: Reviews = Reviews()
    """The repository's own record at this level, which has corrected `chance`."""
    steps: tuple[ProofStep, ...] = ()
