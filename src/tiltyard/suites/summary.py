"""A batch's result: which worker is best on this repository, and at what price."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any

from sqlalchemy import Row, select

from tiltyard.ledger.run_index import children, spent_under
from tiltyard.ledger.schema import attempts, runs
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Record
from tiltyard.records.runs import Verdict
from tiltyard.runs.state import Run
from tiltyard.stats.proportions import wilson_interval
from tiltyard.suites.batch import BatchPlan, child_id


class WorkerScore(Record):
    worker: str
    attempts: int
    passed: int
    undecided: int
    """Attempts that asked, need review or were invalid. They are left out of the rate."""
    rate: float | None
    interval: tuple[float, float] | None
    cost_usd: float | None
    usd_per_pass: float | None
    median_seconds: float


class TaskResult(Record):
    id: str
    title: str
    run_id: str | None
    kind: str | None
    decision: str | None
    winner: str | None
    statuses: dict[str, str]
    """By worker."""


class BatchSummary(Record):
    run_id: str
    title: str
    decision: Verdict | None
    reason: str
    warnings: tuple[str, ...]
    every_worker: bool
    decisions: dict[str, int]
    known_cost_usd: float
    workers: tuple[WorkerScore, ...]
    """Best first."""
    tasks: tuple[TaskResult, ...]


def summarise_batch(ledger: Ledger, batch_id: str) -> BatchSummary:
    batch = Run.load(ledger, batch_id)
    plan, rows = batch.entries(BatchPlan)[-1], {row.run_id: row for row in children(ledger, batch_id)}
    query = (
        select(attempts).join(runs, runs.c.run_id == attempts.c.run_id).where(runs.c.parent_id == batch_id)
    )
    by_run, by_worker = defaultdict(list), defaultdict(list)
    for attempt in ledger.database.read(
        lambda connection: connection.execute(query.order_by(attempts.c.at)).all()
    ):
        by_run[attempt.run_id].append(attempt)
        by_worker[attempt.worker].append(attempt)
    tasks = []
    for number, task in enumerate(plan.tasks(ledger), 1):
        row = rows.get(child_id(batch_id, number))
        made = by_run[row.run_id] if row else []
        tasks.append(
            TaskResult(
                id=task.id,
                title=task.task.partition("\n")[0][:200],
                run_id=row.run_id if row else None,
                kind=row.kind if row else task.kind,
                decision=row.decision if row else None,
                winner=next(
                    (each.worker for each in made if row and each.attempt_id == row.winner_attempt_id), None
                ),
                statuses={each.worker: each.status for each in made},
            )
        )
    scores = [_score(worker, made) for worker, made in by_worker.items()]
    return BatchSummary(
        run_id=batch_id,
        title=batch.started.task,
        decision=batch.decision,
        reason=batch.ruling.reason if batch.ruling else "Unfinished.",
        warnings=batch.ruling.warnings if batch.ruling else (),
        every_worker=plan.template.tournament,
        decisions=Counter(task.decision or "unfinished" for task in tasks),
        known_cost_usd=spent_under(ledger, batch_id),
        workers=tuple(sorted(scores, key=_standing)),
        tasks=tuple(tasks),
    )


def _standing(score: WorkerScore) -> tuple[float, float, str]:
    """An unknown price is not the lowest."""
    return -(score.rate or 0), math.inf if score.usd_per_pass is None else score.usd_per_pass, score.worker


def _score(worker: str, made: Sequence[Row[Any]]) -> WorkerScore:
    statuses, costs = Counter(each.status for each in made), [each.cost_usd for each in made]
    passed, valid = statuses["passed"], statuses["passed"] + statuses["failed"] + statuses["disqualified"]
    cost = None if None in costs else sum(costs)
    return WorkerScore(
        worker=worker,
        attempts=len(made),
        passed=passed,
        undecided=len(made) - valid,
        rate=passed / valid if valid else None,
        interval=wilson_interval(passed, valid) if valid else None,
        cost_usd=cost,
        usd_per_pass=cost / passed if cost is not None and passed else None,
        median_seconds=median(each.seconds for each in made),
    )
