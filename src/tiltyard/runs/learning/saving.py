"""What routing has saved against sending every task to the strongest worker."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Record
from tiltyard.routing.memory import Memory
from tiltyard.runs.entries import RunPlan, Wave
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

    @property
    def share_saved(self) -> float:
        return 1 - self.usd_per_task / self.strongest_usd_per_task


@dataclass
class SavingTally:
    """Takes decided runs, newest first. Those with an unknown cost are left out."""

    plan: RunPlan | None = None
    kinds: Counter[str] = field(default_factory=Counter)
    usd: float = 0.0
    accepted: int = 0
    holdout: list[tuple[str, float, bool]] = field(default_factory=list)

    def add(self, run: Run) -> None:
        waves, cost = run.entries(Wave), run.usage.cost_usd
        if run.plan.tournament or not run.attempts or not waves or cost is None:
            return
        self.plan = self.plan or run.plan
        if waves[0].purpose == "holdout":
            if (first := run.attempts[0]).status != "invalid":
                self.holdout.append((first.worker, first.cost_usd or 0.0, first.status == "passed"))
            return
        self.kinds[run.kind] += 1
        self.usd += cost
        self.accepted += run.decision == "admit"

    def result(self, ledger: Ledger) -> Saving | None:
        tasks = self.kinds.total()
        if not tasks or self.plan is None:
            return None
        is_measured = len(self.holdout) >= FEWEST_HOLDOUT_TASKS
        strongest, usd, share = self._measured() if is_measured else self._estimated(ledger, self.plan)
        if usd <= 0:
            return None
        return Saving(
            basis="measured" if is_measured else "estimate",
            strongest=strongest,
            tasks=tasks,
            holdout_tasks=len(self.holdout),
            usd_per_task=self.usd / tasks,
            accepted_share=self.accepted / tasks,
            strongest_usd_per_task=usd,
            strongest_accepted_share=share,
        )

    def _measured(self) -> tuple[str, float, float]:
        workers, costs, passes = zip(*self.holdout, strict=True)
        return ", ".join(sorted(set(workers))), sum(costs) / len(costs), sum(passes) / len(passes)

    def _estimated(self, ledger: Ledger, plan: RunPlan) -> tuple[str, float, float]:
        prices = {worker.name: plan.list_prices.get(worker.name) for worker in plan.workers}
        router, tasks = Memory(ledger).recall().router(prices, {}, plan.routing), self.kinds.total()
        usd, share = dict.fromkeys(prices, 0.0), dict.fromkeys(prices, 0.0)
        for kind, count in self.kinds.items():
            for belief in router.beliefs(kind):
                usd[belief.worker] += belief.cost_usd * count / tasks
                share[belief.worker] += belief.p_accept * count / tasks
        named = plan.routing.strongest
        strongest = named if named in prices else max(prices, key=lambda worker: share[worker])
        return strongest, usd[strongest] if self.usd else 0.0, share[strongest]
