"""Grading a task's attempts twice: as a live run would see them, and by the hidden tests."""

from tiltyard.attempts.refereeing import BaselineJob, RefereeJob
from tiltyard.records.contract import Contract
from tiltyard.records.evidence import Attempt, Baseline
from tiltyard.records.proof import Level
from tiltyard.referee.proof import AttemptEvidence, prove, seconded_in
from tiltyard.runs.concurrency import gather_limited
from tiltyard.runs.entries import Calibration, Grade, Wave
from tiltyard.runs.opinions import Hearing
from tiltyard.runs.session import Session
from tiltyard.runs.state import Run


async def calibrate(session: Session) -> None:
    """No worker or judge is paid. What is found changes no attempt's status."""
    run, contract = session.run, session.run.plan.live
    valid = [each for each in run.round if each.status in ("passed", "failed", "disqualified")]
    if contract is None or not valid or run.latest(Calibration, since=Wave):
        return
    await session.journal.note("calibration", "Grading the attempts as a live run would see them.")
    baseline = (await session.execute(BaselineJob(contract=contract, goal=run.plan.goal), "live")).found
    if baseline.cannot_run or baseline.invalid:
        return
    seen = await gather_limited(
        (_as_seen_live(session, contract, baseline, each) for each in valid), run.plan.concurrency
    )
    hearing = Hearing(session, contract, baseline)
    pairs = [(attempt, rival) for attempt, rival in hearing.pairs(seen) if not attempt.findings.fixes]
    opinions = await hearing.opinions(pairs)

    def level(attempt: Attempt) -> Level | None:
        if attempt.status != "passed" or run.is_hollow(attempt):
            return None
        own = [each for each in opinions if each.attempt_id == attempt.attempt_id]
        return prove(AttemptEvidence(attempt.findings, own, seconded=seconded_in(opinions))).level

    grades = tuple(
        Grade(attempt_id=live.attempt_id, worker=live.worker, level=level(live), right=_is_right(run, graded))
        for graded, live in zip(valid, seen, strict=True)
        if live.status != "invalid"
    )
    session.record(Calibration(weak_gate=contract.is_weak(baseline), grades=grades))


async def _as_seen_live(
    session: Session, contract: Contract, baseline: Baseline, attempt: Attempt
) -> Attempt:
    if not attempt.findings.gates:
        return attempt
    patch = session.output_of(attempt.attempt_id)
    job = RefereeJob(contract=contract, baseline=baseline, output=patch, goal=session.run.plan.goal)
    return attempt.model_copy(update={"findings": (await session.execute(job, "live")).found})


def _is_right(run: Run, attempt: Attempt) -> bool | None:
    """Hidden tests that pass on the base can show only that a patch is wrong."""
    if attempt.status != "passed":
        return False
    return any(gate.result.hidden and gate.shows_need for gate in run.baseline.gates) or None
