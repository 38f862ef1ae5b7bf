"""One decision: who goes next on a task, and the whole plan behind that."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiltyard.routing.beliefs import Beliefs
from tiltyard.routing.cascade import MARGIN, Outlook, Try, outlook
from tiltyard.routing.explanations import Plan, Step, Stop, interval, quoted_cost
from tiltyard.routing.tasks import Progress


@dataclass(frozen=True)
class Decision:
    beliefs: Beliefs
    names: Sequence[str]
    kind: str
    progress: Progress
    waiting: Sequence[int]
    worth: float
    slots: int
    may_duel: bool
    random: np.random.Generator | None

    @cached_property
    def next(self) -> list[int]:
        first = next(self._tries(self._outlook, []), None)
        # The user asked for this task, so it gets one try whatever that costs.
        if first is None or (self.progress.attempted and not first.pays(self.worth)):
            return []
        if not self.may_duel or self.progress.attempted or self.slots < 2:
            return [first.worker]
        rival = next(self._tries(outlook(self.beliefs, self.kind, self.progress.size, self.random), []))
        duel = rival.worker != first.worker and rival.pays(self.worth)
        return [first.worker, rival.worker] if duel else [first.worker]

    def explain(self, worth_reason: str) -> Plan:
        order, refused = self._order()
        # The order may be exploring; the figures shown are always the expected ones.
        expected = outlook(self.beliefs, self.kind, self.progress.size, None)
        steps, all_failed, cost = [], 1.0, 0.0
        for place, worker in enumerate(order):
            chance = float(expected.chances_after([*self.progress.failed, *order[:place]])[worker])
            usd = quoted_cost(self.beliefs, self.kind, worker, float(expected.costs[worker]))
            bounds = interval(self.beliefs, self.kind, worker, chance)
            steps.append(Step(worker=self.names[worker], p_accept=chance, interval=bounds, cost_usd=usd))
            cost += usd * (1.0 if worker in self.next else all_failed)
            all_failed *= 1 - chance
        stop, stop_reason = self._stop(order, refused)
        names = tuple(self.names[worker] for worker in self.next)
        duel_reason = f"It is unclear whether {' or '.join(names)} should go first on {self.kind} tasks."
        return Plan(
            next=names,
            steps=tuple(steps),
            p_accept=1 - math.prod(1 - step.p_accept for step in steps),
            expected_cost_usd=cost,
            worth=self.worth,
            worth_reason=worth_reason,
            stop=stop,
            stop_reason=stop_reason,
            duel_reason=duel_reason if len(names) > 1 else None,
        )

    @cached_property
    def _outlook(self) -> Outlook:
        return outlook(self.beliefs, self.kind, self.progress.size, self.random)

    def _tries(self, view: Outlook, after: Sequence[int]) -> Iterator[Try]:
        waiting = [] if self.progress.accepted else [one for one in self.waiting if one not in after]
        return view.tries([*self.progress.failed, *after], waiting, self.worth, self.slots - len(after))

    def _order(self) -> tuple[list[int], Try | None]:
        order = list(self.next)
        for later in self._tries(self._outlook, self.next):
            if not later.pays(self.worth):
                return order, later
            order.append(later.worker)
        return order, None

    def _stop(self, order: Sequence[int], refused: Try | None) -> tuple[Stop, str]:
        if self.progress.accepted:
            return "accepted", "An attempt was accepted."
        if refused is not None:
            return "not_worth_it", (
                f"Another try ({self.names[refused.worker]}) would cost about ${refused.cost:.3g} for a "
                f"{refused.chance:.0%} chance of ${self.worth:.3g}; a retry must promise "
                f"{MARGIN} times its cost."
            )
        if len(order) < len(self.waiting):
            return "attempt_limit", "The limit on attempts for one task is reached."
        return "no_workers", "No eligible worker is left to try."
