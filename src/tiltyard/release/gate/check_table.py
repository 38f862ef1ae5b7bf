"""For each check: the cases that it gates, and how each case moved between the sides."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tiltyard.release.evidence.cases import Cases
from tiltyard.release.evidence.columns import Array
from tiltyard.release.gate.pairing import Pairs
from tiltyard.release.gate.record import CheckCounts, CheckSummary
from tiltyard.release.policy.model import Policy
from tiltyard.release.terms import Outcome
from tiltyard.stats.paired_counts import difference_interval, rate_upper_bound, two_sided_sign_test
from tiltyard.tables.cells import name_key
from tiltyard.tables.reader import split_items


class Move(IntEnum):
    NOT_APPLICABLE = 0
    REGRESSED = 1
    FIXED = 2
    BOTH_PASS = 3
    BOTH_FAIL = 4
    INVALID = 5


# By the champion's outcome, then the challenger's. A check that only one side has is missing evidence.
_MOVES = np.full((len(Outcome), len(Outcome)), Move.INVALID, np.int8)
_MOVES[Outcome.NOT_APPLICABLE, Outcome.NOT_APPLICABLE] = Move.NOT_APPLICABLE
_MOVES[Outcome.PASS, Outcome.FAIL] = Move.REGRESSED
_MOVES[Outcome.FAIL, Outcome.PASS] = Move.FIXED
_MOVES[Outcome.PASS, Outcome.PASS] = Move.BOTH_PASS
_MOVES[Outcome.FAIL, Outcome.FAIL] = Move.BOTH_FAIL


@dataclass(frozen=True)
class CheckColumn:
    key: str
    name: str
    """As the policy spells it."""
    gated: Array
    outcomes: Array
    moves: Array

    def counts(self, members: Array | slice) -> CheckCounts:
        totals = np.bincount(self.moves[members], minlength=len(Move)).tolist()
        return CheckCounts(**{move.name.lower(): totals[move] for move in Move if move})


def check_table(
    cases: Cases, pairs: Pairs, slices: Mapping[str, Array], policy: Policy
) -> dict[str, CheckColumn]:
    names = policy.check_names()
    by_case = _requirements(
        [(split_items(cell), found) for cell, found in cases.having("required_checks").items()], cases
    )
    gates = _gates(cases, slices, policy, by_case)
    nowhere = np.zeros(len(cases), bool)
    table = {}
    for key in dict.fromkeys([*gates, *names, *cases.results.checks]):
        outcomes = _outcomes(cases, pairs, key, by_case.get(key, nowhere))
        moves = _MOVES[outcomes[:, 0], outcomes[:, 1]]
        moves[outcomes.any(axis=1) & ~pairs.paired] = Move.INVALID
        if key in gates:
            moves[~gates[key]] = Move.NOT_APPLICABLE
        moves[~cases.present] = Move.NOT_APPLICABLE
        table[key] = CheckColumn(key, names.get(key, key), gates.get(key, nowhere), outcomes, moves)
    return table


def summarise(column: CheckColumn, cases: Cases, confidence: float) -> CheckSummary:
    counts = column.counts(slice(None))
    pairs = counts.pairs
    return CheckSummary(
        **dict(counts),
        blocking=bool(column.gated.any()),
        versions=tuple(cases.results.label(f"checker.{column.key}").names[1:]),
        champion_rate=(counts.both_pass + counts.regressed) / pairs if pairs else None,
        challenger_rate=(counts.both_pass + counts.fixed) / pairs if pairs else None,
        interval=difference_interval(counts.fixed, counts.regressed, pairs, confidence) if pairs else None,
        p_value=two_sided_sign_test(counts.fixed, counts.regressed),
        violation_bound=rate_upper_bound(counts.regressed + counts.both_fail, pairs, confidence),
    )


def _outcomes(cases: Cases, pairs: Pairs, key: str, demanded: Array) -> Array:
    """An errored repeat leaves its side unknown. So does n/a for a check that the case itself requires."""
    outcomes = cases.outcomes(key)
    absent = outcomes == Outcome.NOT_APPLICABLE
    unknown = (pairs.errored & ~absent.all(axis=1, keepdims=True)) | (absent & demanded[:, None])
    outcomes[unknown & (outcomes != Outcome.FAIL)] = Outcome.INVALID
    return outcomes


def _gates(
    cases: Cases, slices: Mapping[str, Array], policy: Policy, by_case: Mapping[str, Array]
) -> dict[str, Array]:
    """Blocking checks gate every case, unless it or one of its slices lists the checks that it requires."""
    narrowed, unlisted = np.zeros(len(cases), bool), np.zeros(len(cases), bool)
    lists = []
    for name in policy.slices.keys() & slices.keys():
        required = policy.slices[name].required_checks
        (unlisted if required is None else narrowed)[slices[name]] = True
        lists.append((required or (), slices[name]))
    own_list = np.logical_or.reduce([np.zeros(len(cases), bool), *by_case.values()])
    gates = {}
    for key in map(name_key, policy.blocking_checks):
        # One slice's short list excuses missing evidence, but not a violation that another slice forbids.
        violated = unlisted & (cases.outcomes(key)[:, 1] == Outcome.FAIL)
        gates[key] = ~own_list & (~narrowed | violated)
    for key, required_of in [*by_case.items(), *sorted(_requirements(lists, cases).items())]:
        gates[key] = gates.get(key, False) | required_of
    return gates


def _requirements(lists: list[tuple[tuple[str, ...], Array]], cases: Cases) -> dict[str, Array]:
    required: dict[str, Array] = defaultdict(lambda: np.zeros(len(cases), bool))
    for checks, members in lists:
        for check in checks:
            required[name_key(check).removeprefix("check.")][members] = True
    return dict(required)
