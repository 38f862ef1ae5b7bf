"""What the router says about its plans and its beliefs."""

import math
from typing import Literal

from tiltyard.records.base import Record
from tiltyard.routing.beliefs import Beliefs
from tiltyard.stats.gaussian import cdf, quantile

Stop = Literal["accepted", "not_worth_it", "attempt_limit", "no_workers"]
_Z95 = quantile(0.975)


class Step(Record):
    """One try. `p_accept` assumes that every earlier step failed; `interval` is its 95% range."""

    worker: str
    p_accept: float
    interval: tuple[float, float]
    cost_usd: float


class Plan(Record):
    """`next` is what `choose` returns now. The `steps` after it are revised as results come in."""

    next: tuple[str, ...]
    steps: tuple[Step, ...]
    p_accept: float
    expected_cost_usd: float
    worth: float
    worth_reason: str
    stop: Stop
    stop_reason: str
    duel_reason: str | None


class Belief(Record):
    """One worker on a fresh task of one kind. With `priced` at 0, `cost_usd` is inferred and not observed."""

    kind: str
    worker: str
    p_accept: float
    interval: tuple[float, float]
    cost_usd: float
    attempts: int
    accepted: int
    priced: int
    changes: int


def interval(beliefs: Beliefs, kind: str, worker: int, chance: float) -> tuple[float, float]:
    """The 95% range of a chance, from the doubt that remains about the worker's skill."""
    variance = float(beliefs.skill.posterior(kind).variance[worker])
    centre, reach = quantile(chance) * math.sqrt(1 + variance), _Z95 * math.sqrt(variance)
    return cdf(centre - reach), cdf(centre + reach)


def quoted_cost(beliefs: Beliefs, kind: str, worker: int, modelled: float) -> float:
    """The model allows for a tail of dear tasks. A quote goes no higher than the worker's own bills."""
    tally = beliefs.tallies_of(kind)[worker]
    billed = (
        tally.cost_usd / tally.priced + tally.extra_usd / max(tally.attempts, 1) if tally.priced else math.inf
    )
    return min(modelled, billed)
