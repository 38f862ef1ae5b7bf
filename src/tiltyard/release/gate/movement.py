"""The cases that a reader should look at first: those that moved, and those whose repeats disagree."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from tiltyard.release.evidence.cases import Cases
from tiltyard.release.evidence.columns import Array
from tiltyard.release.gate.check_table import CheckColumn, Move
from tiltyard.release.gate.record import Transition, Unstable
from tiltyard.release.gate.votes import DECISIONS, Decisions
from tiltyard.release.terms import OUTCOME_NAMES, SIDES, Outcome

MAX_TRANSITIONS = 200


def transitions(
    cases: Cases,
    paired: Array,
    columns: Collection[CheckColumn],
    decisions: Decisions,
    means: Mapping[str, Array],
) -> tuple[tuple[Transition, ...], int]:
    """Sorted by changed gates, judge disagreement, then metric movement; and how many cases moved."""
    changed = [(column, _changed(column)) for column in columns]
    gates, others, movement = np.zeros((3, len(cases)))
    for column, mask in changed:
        gates += mask & column.gated
        others += mask & ~column.gated
    for values in means.values():
        before, after = values.T
        scale = np.maximum(np.maximum(np.abs(before), np.abs(after)), np.finfo(float).tiny)
        movement = np.fmax(movement, np.abs(after - before) / scale)
    # A check that does not block is a metric, and a change in it is the largest move that one can make.
    keys = np.stack([movement + others, decisions.disagreement, gates])
    moved = np.flatnonzero(paired & keys.any(axis=0))
    first = moved[np.lexsort(-keys[:, moved])[:MAX_TRANSITIONS]].tolist()
    rows = (
        Transition(
            case_id=cases.ids[case],
            gates={
                column.name: " -> ".join(OUTCOME_NAMES[outcome] for outcome in column.outcomes[case])
                for column, mask in changed
                if mask[case]
            },
            decision=DECISIONS[decisions.codes[case]],
            disagreement=decisions.disagreement[case],
            movement={
                name: values[case, 1] - values[case, 0]
                for name, values in means.items()
                if not np.isnan(values[case]).any()
            },
        )
        for case in first
    )
    return tuple(rows), len(moved)


def unstable(cases: Cases, paired: Array, columns: Collection[CheckColumn]) -> Iterator[Unstable]:
    if cases.repeats.max() < 2:
        return
    for column in columns:
        if (outcomes := cases.results.checks.get(column.key)) is None:
            continue
        failures, passes = cases.total(outcomes == Outcome.FAIL), cases.total(outcomes == Outcome.PASS)
        for case, side in np.argwhere((failures > 0) & (passes > 0) & paired[:, None]).tolist():
            yield Unstable(
                case_id=cases.ids[case],
                check=column.name,
                side=SIDES[side],
                failures=int(failures[case, side]),
                repeats=int(cases.repeats[case, side]),
            )


def _changed(column: CheckColumn) -> Array:
    changed: Array = (column.moves != Move.NOT_APPLICABLE) & (column.outcomes[:, 0] != column.outcomes[:, 1])
    return changed
