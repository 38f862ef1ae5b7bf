"""What the router says about its plans and its beliefs."""

import math
from typing import Literal

from tiltyard.records.base import Record
from tiltyard.routing.beliefs import Beliefs
from tiltyard.routing.effects import EffectBelief
from tiltyard.stats.gaussian import cdf, quantile

Stop = Literal["accepted", "not_worth_it", "attempt_limit", "no_workers"]
Strategy = Literal["direct", "second_opinion"]
"""Take the first patch that passes; or ask two cheaper workers, and a stronger one unless they agree."""
_Z95 = quantile(0.975)


class Step(Record):
    """One try. Its chances assume that every earlier step failed, unless the plan buys a second opinion."""

    worker: str
    p_accept: float
    """That it passes the gate. `interval` is the 95% range."""
    interval: tuple[float, float]
    p_right: float
    cost_usd: float


class StrategyEstimate(Record):
    """One strategy, and what is expected of it."""

    strategy: Strategy
    workers: tuple[str, ...]
    p_right: float
    p_wrong: float
    cost_usd: float
    value_usd: float
    """worth x right - wrong_cost x wrong - cost."""


class RoutePlan(Record):
    """`next` is what `choose` returns now. The `steps` after it are revised as results come in."""

    next: tuple[str, ...]
    steps: tuple[Step, ...]
    p_accept: float
    p_right: float
    p_wrong: float
    """That a wrong patch is admitted."""
    expected_cost_usd: float
    leak: float
    """The share of wrong patches that the gate is believed to pass."""
    strategy: Strategy
    strategy_reason: str | None
    """None where there was no choice to make."""
    options: tuple[StrategyEstimate, ...]
    wrong_cost: float
    worth: float
    worth_reason: str
    stop: Stop
    stop_reason: str
    duel_reason: str | None

    @property
    def outline(self) -> str:
        workers = [step.worker for step in self.steps]
        if self.strategy == "second_opinion":
            return f"{workers[0]} and {workers[1]}, then {workers[2]} unless they agree"
        return " -> ".join(workers)


class Advice(Record):
    """Whom to ask for a second opinion on a patch that has passed, if anyone."""

    worker: str | None
    reason: str


class Belief(Record):
    """One worker on a fresh task of one kind. With `priced` at 0, `cost_usd` is inferred and not observed."""

    kind: str
    worker: str
    p_accept: float
    """That it passes a strong gate. `interval` is the 95% range."""
    interval: tuple[float, float]
    p_right: float
    right_interval: tuple[float, float]
    cost_usd: float
    """With the review, waiting and follow-up work that its attempts have caused."""
    attempt_usd: float | None = None
    """The mean of its own bills alone."""
    attempts: int
    accepted: int
    """Found right by a review, or passed by a strong gate and not found wrong."""
    reviewed: int
    right: int
    """Of those reviewed."""
    unreviewed: int
    """Passes that have had no firm review."""
    priced: int
    changes: int


def interval(skill: EffectBelief, worker: int, right: float, leak: float = 0.0) -> tuple[float, float]:
    """The 95% range of the chance to pass a gate with this leak, from the doubt about the worker's skill."""
    variance = float(skill.variance[worker])
    centre, reach = quantile(right) * math.sqrt(1 + variance), _Z95 * math.sqrt(variance)
    return passing(cdf(centre - reach), leak), passing(cdf(centre + reach), leak)


def passing(right: float, leak: float) -> float:
    return right + (1 - right) * leak


def is_ahead(skill: EffectBelief, worker: int, rival: int) -> bool:
    """By more than noise, at 95%."""
    doubt = skill.variance[worker] + skill.variance[rival] - 2 * skill.covariance[worker, rival]
    return bool(skill.mean[worker] - skill.mean[rival] > _Z95 * math.sqrt(max(doubt, 0.0)))


def quoted_cost(beliefs: Beliefs, kind: str, worker: int, modelled: float) -> float:
    """The model allows for a tail of dear tasks. A quote goes no higher than the worker's own bills."""
    tally = beliefs.tallies_of(kind)[worker]
    billed = (
        tally.cost_usd / tally.priced + tally.extra_usd / max(tally.attempts, 1) if tally.priced else math.inf
    )
    return min(modelled, billed)
