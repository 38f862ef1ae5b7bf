"""From the arms' final measurements to the run's decision."""

from collections import Counter
from collections.abc import Sequence

from tiltyard.optimize.arms import Arm, campaign_of
from tiltyard.optimize.entries import ArmEnded
from tiltyard.optimize.summary import summarise_arm
from tiltyard.records.runs import Decision
from tiltyard.runs.deciding.decision import spending_warnings
from tiltyard.runs.session import Session
from tiltyard.runs.state import Run


def decide(session: Session) -> Decision:
    return _ruling(session.run, session.journal.refusal()).model_copy(
        update={"warnings": tuple(dict.fromkeys(spending_warnings(session)))}
    )


def _ruling(run: Run, refusal: str | None) -> Decision:
    if problem := run.baseline.invalid or run.baseline.cannot_run:
        return Decision(verdict="rerun", reason=f"No worker was started: {problem}.")
    arms = [Arm(run, name) for name in campaign_of(run).strategies]
    best = max(map(summarise_arm, arms), key=lambda arm: arm.gain or 0.0)
    if best.final and best.final.verdict == "improved":
        reason = f"Measured afresh against the original base, the result {best.final.reason}."
        return Decision(verdict="admit", winner_attempt_id=best.head_attempt_id, reason=reason)
    return _without_a_gain(run, [arm.ended for arm in arms if arm.ended], refusal)


def _without_a_gain(run: Run, endings: Sequence[ArmEnded], refusal: str | None) -> Decision:
    if final := next((each.final for each in endings if each.final), None):
        found = final.measurement
        why = found.reason if found else final.problem
        reason = f"Changes were adopted, but the final measurement did not bear them out: {why}."
        return Decision(
            verdict="reject" if found and found.verdict != "inconclusive" else "rerun", reason=reason
        )
    if any(each.stop == "budget" for each in endings):
        reason = f"No gain is confirmed, and {refusal or 'the budget is spent'}."
        return Decision(verdict="ask", needs="budget", reason=reason)
    if all(attempt.status == "invalid" for attempt in run.attempts):
        causes = "; ".join(dict.fromkeys(attempt.reason for attempt in run.attempts))
        return Decision(verdict="rerun", reason=f"No attempt gave valid evidence: {causes}.")
    counts = Counter(attempt.status for attempt in run.attempts)
    tally = ", ".join(f"{times} {status}" for status, times in counts.items())
    return Decision(verdict="reject", reason=f"No attempt showed a real gain: {tally}.")
