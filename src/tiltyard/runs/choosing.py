"""Deciding among attempts that passed."""

import math
from collections.abc import Sequence

from tiltyard.records.base import fingerprint
from tiltyard.records.contract import Rules
from tiltyard.records.evidence import Attempt
from tiltyard.records.runs import Decision
from tiltyard.referee.guarded import is_test_file
from tiltyard.runs.session import Session
from tiltyard.runs.state import Run

_GROUNDS = (
    "its own tests prove the change",
    "it changes the fewest lines outside tests",
    "it cost least",
    "nothing else sets them apart, so the hash of the patch decided",
)


async def choose_among(session: Session, passed: Sequence[Attempt]) -> Decision:
    run = session.run
    ranked = by_rule(passed, run.plan.contract.rules)
    best = ranked[0]
    if is_unproven(run, best) or (
        run.plan.contract.base is None and len({each.output_id for each in passed}) > 1
    ):
        return Decision(
            verdict="ask",
            needs="approval",
            reason="The gates cannot show which attempt, if any, does the task, and there is no judge.",
            question=f"Does the work of {best.worker} ({best.attempt_id}) do what you asked?",
            about=tuple(attempt.attempt_id for attempt in ranked),
        )
    return Decision(
        verdict="admit",
        winner_attempt_id=best.attempt_id,
        reason=rule_reason(ranked, run.plan.contract.rules),
    )


def is_unproven(run: Run, attempt: Attempt) -> bool:
    """Under a weak gate, passing means nothing unless the attempt's own tests made the gate strong."""
    return run.plan.contract.base is not None and run.baseline.weak and not attempt.findings.proving_tests


def by_rule(attempts: Sequence[Attempt], rules: Rules) -> list[Attempt]:
    """Best first, whatever the order in which they are given."""
    return sorted(attempts, key=lambda attempt: _standing(attempt, rules))


def rule_reason(ranked: Sequence[Attempt], rules: Rules) -> str:
    best = ranked[0]
    if len(ranked) == 1:
        return f"{best.worker} {best.reason}."
    pairs = zip(_GROUNDS, _standing(best, rules), _standing(ranked[1], rules), strict=True)
    ground = next((ground for ground, ours, theirs in pairs if ours != theirs), _GROUNDS[-1])
    return (
        f"{best.worker} {best.reason}. Of the {len(ranked)} attempts that passed, it comes first: {ground}."
    )


def _standing(attempt: Attempt, rules: Rules) -> tuple[bool, int, float, tuple[str, str]]:
    code = [file for file in attempt.findings.files if not is_test_file(file.path, rules)]
    return (
        not attempt.findings.proving_tests,
        sum(file.lines_added + file.lines_removed for file in code),
        math.inf if attempt.cost_usd is None else attempt.cost_usd,
        (attempt.output_id or "", fingerprint([attempt.output_id, attempt.worker])),
    )
