"""Holding stored patches to amended rules. No worker runs."""

from collections.abc import Sequence

from tiltyard.attempts.refereeing import BaselineJob, RefereeJob
from tiltyard.errors import UsageError
from tiltyard.records.runs import RunReopened
from tiltyard.runs.deciding.decision import decide
from tiltyard.runs.loop import refuse_unrunnable
from tiltyard.runs.planning.contracts import check_rules, checked_level
from tiltyard.runs.session import Session
from tiltyard.runs.state import Run
from tiltyard.runs.waves import gather_limited


async def recheck(
    session: Session,
    *,
    allow: Sequence[str] = (),
    known_failures: Sequence[str] = (),
    require: str | None = None,
) -> Run:
    run, plan = session.run, session.run.plan
    run.refuse_unless_task()
    if run.ruling is None:
        fix = f"Finish it with `tiltyard resume {run.run_id}`."
        raise UsageError("unfinished", f"The run {run.run_id} is unfinished.", fix)
    rules = plan.contract.rules
    amended = {"allow": (*rules.allow, *allow), "known_failures": (*rules.known_failures, *known_failures)}
    contract = plan.contract.model_copy(
        update={
            "rules": rules.model_copy(update=amended),
            "require": checked_level(require) or plan.contract.require,
        }
    )
    check_rules(contract.rules)
    baseline, files = run.baseline, {}
    if known_failures:
        on_base = await session.execute(BaselineJob(contract=contract, goal=plan.goal), "base")
        baseline, files = on_base.found, dict(on_base.files)
        refuse_unrunnable(baseline)
    # A patch that never reached the gates, as after a timeout or a question, has nothing to gain.
    tested = [each for each in run.round if each.findings.gates and each.status != "asked" and not each.fault]
    jobs = (
        session.execute(
            RefereeJob(
                contract=contract,
                goal=plan.goal,
                baseline=baseline,
                output=session.output_of(attempt.attempt_id),
            ),
            attempt.attempt_id,
        )
        for attempt in tested
    )
    attempts = []
    for attempt, evidence in zip(tested, await gather_limited(jobs, plan.concurrency), strict=True):
        attempts.append(attempt.model_copy(update={"findings": evidence.found}))
        files |= evidence.files
    amended_plan = plan.model_copy(update={"contract": contract})
    session.record(RunReopened(why="a recheck"), amended_plan, baseline, *attempts, files=files)
    session.record(await decide(session))
    return run
