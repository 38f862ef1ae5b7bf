"""Carrying out the attempts that a run has started."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from tiltyard.attempts.attempt import AttemptJob
from tiltyard.executors.protocol import JobLostError
from tiltyard.records.journal import BudgetExhaustedError
from tiltyard.runs.entries import Start
from tiltyard.runs.session import Session

T = TypeVar("T")


async def finish_pending(session: Session) -> None:
    """An attempt that the budget stops stays pending, so that a larger budget can carry it on."""
    attempts = (carry_out(session, start) for start in session.run.pending)
    await gather_limited(attempts, session.run.plan.concurrency)


async def gather_limited(work: Iterable[Coroutine[Any, Any, T]], limit: int) -> list[T]:
    """`work` is drawn lazily. The first error cancels the rest, waits for their clean-up, and is raised."""
    results: dict[int, T] = {}
    queue = enumerate(work)

    async def lane() -> None:
        for index, item in queue:
            results[index] = await item

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(limit):
                group.create_task(lane())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [results[index] for index in sorted(results)]


async def carry_out(session: Session, start: Start) -> None:
    plan = session.run.plan
    approved_tests = session.ledger.artifact(plan.tests_patch_id) if plan.tests_patch_id else b""
    job = AttemptJob(
        attempt_id=start.attempt_id,
        worker=plan.worker(start.worker),
        prompt=session.ledger.text(start.prompt_id),
        contract=plan.contract,
        goal=plan.goal,
        baseline=session.run.baseline,
        models=plan.models,
        capabilities=plan.profile.needs,
        start_patch=session.output_of(start.builds_on) if start.builds_on else approved_tests,
    )
    with contextlib.suppress(BudgetExhaustedError):
        try:
            evidence = await session.execute(job, start.continues or start.attempt_id)
        except JobLostError as error:
            evidence = job.lost(error.message)
        session.record(evidence.found, files=evidence.files)
