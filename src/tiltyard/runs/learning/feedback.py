"""Recording what a person made of a run."""

from tiltyard.errors import UsageError
from tiltyard.ledger.run_lock import driving
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Entry
from tiltyard.records.runs import Applied
from tiltyard.routing.lessons import Relabelled
from tiltyard.routing.memory import Memory
from tiltyard.routing.profile import known_spelling
from tiltyard.runs.entries import Feedback, Review, RunPlan
from tiltyard.runs.learning.teaching import append_and_teach
from tiltyard.runs.planning.entrants import checked_kind
from tiltyard.runs.state import Run

MOST_MINUTES = 100_000


def give_feedback(
    ledger: Ledger,
    run_id: str,
    *,
    person: str,
    review: Review | None = None,
    minutes: float | None = None,
    question_helped: bool | None = None,
    kind: str | None = None,
    attempt: str | None = None,
) -> Run:
    """It concerns `attempt`, or else the one that was applied, or else the winner."""
    if minutes is not None and not 0 <= minutes <= MOST_MINUTES:
        raise UsageError(
            "bad_minutes",
            f"A review cannot take {minutes} minutes.",
            f"Give a number from 0 to {MOST_MINUTES:,}.",
        )
    is_about_work = review is not None or minutes is not None
    if not (is_about_work or question_helped is not None or kind):
        fix = "Give --accept, --reject, --corrected, --minutes, --question-helped or --kind."
        raise UsageError("no_feedback", "There is nothing to record.", fix)
    with driving(ledger, run_id):
        run = Run.load(ledger, run_id)
        if question_helped is not None and not any(each.question for each in run.attempts):
            raise UsageError(
                "no_question", f"No worker asked a question in {run_id}.", "Leave that flag out."
            )
        rules = plan.routing.kinds if (plan := run.latest(RunPlan)) else {}
        entries: list[Entry] = [Relabelled(kind=known_spelling(checked_kind(kind), rules))] if kind else []
        if is_about_work or question_helped is not None:
            subject = _subject(run, attempt) if is_about_work else None
            entries.append(
                Feedback(
                    attempt_id=subject,
                    review=review,
                    minutes=minutes,
                    question_helped=question_helped,
                    person=person,
                )
            )
        append_and_teach(ledger, run, *entries)
    Memory(ledger).recall()
    return run


def _subject(run: Run, named: str | None) -> str:
    applied = run.latest(Applied)
    if reference := named or (applied and applied.attempt_id) or run.leading_attempt_id:
        return run.attempt(reference).attempt_id
    raise UsageError(
        "no_winner", f"The run {run.run_id} has no winner to review.", "Name one with --attempt."
    )
