"""The command that takes a run further."""

import shlex

from tiltyard.records.evidence import Attempt
from tiltyard.records.runs import Applied, RunReopened
from tiltyard.runs.entries import Feedback, PullRequest
from tiltyard.runs.spending import resume_with_money
from tiltyard.runs.state import Run


def next_command(run: Run) -> str:
    ruling, run_id = run.ruling, run.run_id
    if ruling is None:
        return f"tiltyard resume {run_id}"
    if ruling.verdict == "admit":
        return _after_admission(run)
    if ruling.needs == "review":
        # Edits that only make tests easier to pass are seldom to be approved.
        attempt = run.attempt(ruling.about[0])
        return (
            allowing_command(run, attempt)
            if attempt.findings.proving_tests
            else f"tiltyard answer {run_id} no"
        )
    if ruling.needs == "budget":
        return resume_with_money(run_id, ruling.reason)
    if ruling.needs == "choice":
        return f"tiltyard answer {run_id} 1   (or another camp's number, or what you want in words)"
    if ruling.verdict in ("ask", "split"):
        return f"tiltyard answer {run_id} " + (
            "yes" if ruling.needs in ("approval", "tests", "outdated") else '"..."'
        )
    if ruling.verdict == "rerun":
        return f"tiltyard resume {run_id} --retry"
    return _after_rejection(run)


def allowing_command(run: Run, attempt: Attempt) -> str:
    """The one that approves its edits to tests."""
    flags = " ".join(f"--allow {shlex.quote(path)}" for path in attempt.findings.guarded_edits)
    return f"tiltyard recheck {run.run_id} {flags}"


def _after_admission(run: Run) -> str:
    """Empty when nothing is left to do."""
    run_id, winner, offered = run.run_id, run.winner_attempt_id, run.latest(PullRequest)
    reviews = [
        each.review
        for each in run.entries(Feedback)
        if each.review and each.attempt_id == run.reviewed_attempt_id
    ]
    is_delivered = run.plan.contract.base is None or run.latest(Applied, since=RunReopened)
    if reviews and (is_delivered or reviews[-1] in ("rejected", "reverted")):
        return ""
    if is_delivered:
        return f"tiltyard feedback {run_id} --accept"
    if offered:
        return (
            f"gh pr view {offered.url}" if offered.attempt_id == winner else f"tiltyard apply {run_id} --pr"
        )
    if run.is_check and len(run.attempts) == 1:  # The work is where its author put it.
        return ""
    return f"tiltyard apply {run_id}" + (" --pr" if run.plan.issue else "")


def _after_rejection(run: Run) -> str:
    """An attempt that fixed tests and broke none may have been held back by unrelated failures alone."""
    for attempt in run.round:
        tests = attempt.findings.gates[-1].tests if attempt.findings.gates else None
        if tests and tests.fixed and 0 < len(tests.still_failing) <= 10 and not tests.broken:
            flags = " ".join(f"--known-failure {shlex.quote(test)}" for test in tests.still_failing)
            return f"tiltyard recheck {run.run_id} {flags}   (if those are unrelated to the task)"
    if not run.attempts:
        return 'tiltyard run "YOUR TASK"'
    # An invalid attempt is the one that the user may be able to mend.
    shown = next((each for each in run.round if each.status == "invalid"), run.attempts[-1])
    return f"tiltyard show {run.run_id} --attempt {shown.attempt_id}"
