"""Ordering the patches that passed: by evidence, then track record, then agreement with the rest. Pure."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tiltyard.records.base import fingerprint
from tiltyard.records.evidence import Attempt
from tiltyard.records.proof import LEVELS, Level, Opinion, Proof, reaches
from tiltyard.referee.runner_detection import runner_detection


@dataclass(frozen=True)
class Merits:
    is_admissible: bool
    weakens_tests: bool
    detects_tests: bool
    level: int
    is_tested: bool
    """Some test, its own or another's, fails on the base and passes with it."""
    tests_failed: int
    """The rivals whose tests it fails."""
    has_proving_tests: bool
    track_record: float
    backing: float
    cost_usd: float
    lot: str


class _Ground(NamedTuple):
    words: str
    merit: Callable[[Merits], float]
    margin: float = 1e-9
    """A smaller lead than this decides nothing."""


_PROOF = _Ground("it has the strongest proof", lambda each: each.level)
_GROUNDS = (
    _Ground("it has proof enough", lambda each: each.is_admissible),
    _Ground("it weakens no test", lambda each: not each.weakens_tests),
    _Ground("its code does not ask whether it is being tested", lambda each: not each.detects_tests),
    _PROOF,
    _Ground("tests prove the change", lambda each: each.is_tested),
    _Ground("it fails the fewest of the others' new tests", lambda each: -each.tests_failed),
    _Ground("it brings tests that prove the change", lambda each: each.has_proving_tests),
    _Ground("its worker has the best track record", lambda each: each.track_record, margin=0.01),
    _Ground("it holds the most of what the others changed", lambda each: each.backing),
    _Ground("it has the lowest known cost", lambda each: -each.cost_usd),
)
_BY_LOT = "nothing else sets them apart, so the hash of the patch decided"


def merits_of(
    attempt: Attempt,
    proof: Proof,
    opinions: Sequence[Opinion],
    track_record: Mapping[str, float],
    *,
    required: Level,
) -> Merits:
    passed = [each for each in opinions if each.rival_passed]
    return Merits(
        is_admissible=reaches(proof.level, required),
        weakens_tests=bool(attempt.findings.weakened_tests),
        detects_tests=bool(runner_detection(attempt.findings)),
        level=LEVELS.index(proof.level),
        is_tested=proof.level == "verified"
        or bool(attempt.findings.proving_tests)
        or any(each.supports_by_tests for each in opinions),
        tests_failed=sum(each.tests is not None and each.tests.check == "fail" for each in passed),
        has_proving_tests=bool(attempt.findings.proving_tests),
        track_record=track_record.get(attempt.worker, 0.0),
        # With the root, common ground with many rivals counts for more than a copy of one.
        backing=sum(math.sqrt(each.coverage) for each in passed),
        cost_usd=math.inf if attempt.cost_usd is None else attempt.cost_usd,
        lot=fingerprint([attempt.output_id, attempt.worker]),
    )


def in_order(standings: Mapping[str, Merits]) -> tuple[list[str], str]:
    """Best first, whatever order they are given in, and the grounds on which the first leads."""
    left, order, grounds = dict(standings), [], []
    while left:
        best, ground = _best(left)
        order.append(best)
        grounds.append(ground)
        del left[best]
    return order, grounds[0]


def _best(standings: Mapping[str, Merits]) -> tuple[str, str]:
    field = dict(standings)
    if len(field) == 1:
        return next(iter(field)), ""
    # With no tests, levels differ only by agreement, and a track record says more than that.
    is_tested, grounds = any(each.is_tested for each in field.values()), []
    for words, merit, margin in (each for each in _GROUNDS if is_tested or each is not _PROOF):
        top = max(map(merit, field.values()))
        kept = {name: each for name, each in field.items() if merit(each) >= top - margin}
        grounds += [words] if len(kept) < len(field) else []
        field = kept
    grounds += [_BY_LOT] if len(field) > 1 else []
    return min(field, key=lambda name: (field[name].lot, name)), ", and of those left, ".join(grounds)
