"""What routing has saved against sending every task to the strongest worker."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Record
from tiltyard.records.evidence import Attempt
from tiltyard.routing.memory import Memory
from tiltyard.runs.entries import RunPlan, Wave
from tiltyard.runs.learning.results import known_right
from tiltyard.runs.state import Run

FEWEST_HOLDOUT_TASKS = 10


class Saving(Record):
    basis: Literal["estimate", "measured"]
    """Measured on holdout tasks, or estimated from the router's beliefs about the strongest."""
    strongest: str
    tasks: int
    holdout_tasks: int
    usd_per_task: float
    accepted_share: float
    strongest_usd_per_task: float
    strongest_accepted_share: float
    reviewed: int
    right_share: float | None
    """Of the routed tasks, judging by the `reviewed` ones. None until there is one."""
    strongest_right_share: float | None

    @property
    def share_saved(self) -> float:
        return 1 - self.usd_per_task / self.strongest_usd_per_task


class _Task(NamedTuple):
    kind: str
    worker: str
    cost_usd: float
    passed: bool
    right: bool | None


@dataclass
class SavingTally:
    """Takes decided runs, newest first. Both sides count the same: what workers cost, and what they did."""

    plan: RunPlan | None = None
    routed: list[_Task] = field(default_factory=list)
    holdout: list[_Task] = field(default_factory=list)
    weak_gates: int = 0

    def add(self, run: Run) -> None:
        waves, valid = run.entries(Wave), [each for each in run.attempts if each.status != "invalid"]
        if run.plan.tournament or not valid or not waves or run.usage.cost_usd is None:
            return
        self.plan = self.plan or run.plan
        if waves[0].purpose != "holdout":
            self.routed.append(_task(run, run.attempts))
            self.weak_gates += run.weak_gate
        elif valid[0] is run.attempts[0]:
            self.holdout.append(_task(run, valid[:1]))

    def result(self, ledger: Ledger) -> Saving | None:
        if not self.routed or self.plan is None:
            return None
        is_measured = len(self.holdout) >= FEWEST_HOLDOUT_TASKS
        ours = _side(self.routed)
        theirs = _side(self.holdout) if is_measured else self._estimated(ledger, self.plan)
        if theirs.usd <= 0 or not (is_measured or ours.usd):
            return None
        return Saving(
            basis="measured" if is_measured else "estimate",
            strongest=theirs.workers,
            tasks=len(self.routed),
            holdout_tasks=len(self.holdout),
            usd_per_task=ours.usd,
            accepted_share=ours.passed,
            strongest_usd_per_task=theirs.usd,
            strongest_accepted_share=theirs.passed,
            reviewed=sum(task.right is not None for task in self.routed),
            right_share=ours.right,
            strongest_right_share=theirs.right,
        )

    def _estimated(self, ledger: Ledger, plan: RunPlan) -> "_Side":
        """On the same kinds of task, behind the same sorts of gate."""
        prices = {worker.name: plan.list_prices.get(worker.name) for worker in plan.workers}
        router = Memory(ledger).recall().router(prices, {}, plan.routing)
        usd, passed, right = (dict.fromkeys(prices, 0.0) for _ in range(3))
        weak_share = self.weak_gates / len(self.routed)
        for kind, count in Counter(task.kind for task in self.routed).items():
            weight, leak = count / len(self.routed), router.usual_plan(kind, weak_gate=True).leak
            for belief in router.beliefs(kind):
                behind_weak_gate = belief.p_right + (1 - belief.p_right) * leak
                usd[belief.worker] += weight * belief.cost_usd
                passed[belief.worker] += weight * (
                    weak_share * behind_weak_gate + (1 - weak_share) * belief.p_accept
                )
                right[belief.worker] += weight * belief.p_right
        named = plan.routing.strongest
        strongest = named if named in prices else max(prices, key=lambda worker: right[worker])
        return _Side(strongest, usd[strongest], passed[strongest], right[strongest])


class _Side(NamedTuple):
    workers: str
    usd: float
    passed: float
    right: float | None


def _task(run: Run, attempts: Sequence[Attempt]) -> _Task:
    passed = [each for each in attempts if each.status == "passed" and not run.is_hollow(each)]
    taken = next(
        (each for each in passed if each.attempt_id == run.leading_attempt_id), next(iter(passed), None)
    )
    usd = sum(each.cost_usd or 0.0 for each in attempts)
    return _Task(run.kind, attempts[0].worker, usd, bool(passed), known_right(run, taken) if taken else None)


def _side(tasks: Sequence[_Task]) -> _Side:
    passed, reviews = (
        fmean(task.passed for task in tasks),
        [task.right for task in tasks if task.right is not None],
    )
    workers = ", ".join(sorted({task.worker for task in tasks}))
    return _Side(
        workers, fmean(task.cost_usd for task in tasks), passed, passed * fmean(reviews) if reviews else None
    )
