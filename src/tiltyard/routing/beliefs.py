"""What the router believes about acceptance and cost, and how each sort of evidence moves it.

An attempt is accepted when skill[kind, worker] + the task's ease + luck is above zero. Ease and luck have a
total variance of 1, so a skill is a probit. Log cost is price[kind, worker] + the task's size + noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tiltyard.routing.drift import BETTER, WORSE, Streak
from tiltyard.routing.effects import Effects, Prior
from tiltyard.stats.gaussian import Floats, cdf, hazard

EASE, LUCK = 0.8, 0.2
SIZE, COST_NOISE = 0.5, 0.3
# A kind's evidence fades over about this many of its attempts, so a benched worker is tried again one day.
MEMORY = 2000
# How much noisier than an outcome a judge's preference or a useful question is.
HEARSAY = 6.0
NEW_VERSION = 0.15
AFTER_DRIFT = 2.0


@dataclass
class Tally:
    """One worker's record on one kind."""

    attempts: int = 0
    accepted: int = 0
    priced: int = 0
    cost_usd: float = 0.0
    extra_usd: float = 0.0
    changes: int = 0
    worse: Streak = field(default_factory=Streak)
    better: Streak = field(default_factory=Streak)


class TaskEffect:
    """What earlier attempts say of one task's own ease or size, which all its attempts share."""

    def __init__(self, variance: float) -> None:
        self._precision = 1 / variance
        self._pull = 0.0
        self._readings: list[tuple[int, float]] = []

    def next_attempt(self, worker: int, workers: int) -> tuple[Floats, float, float]:
        """The attempt's value is `weights @ values + offset`, give or take `variance`."""
        weights = np.zeros(workers)
        weights[worker] = 1.0
        for earlier, precision in self._readings:
            weights[earlier] -= precision / self._precision
        return weights, self._pull / self._precision, 1 / self._precision

    @property
    def variance(self) -> float:
        return 1 / self._precision

    def given(self, values: Floats) -> float:
        """The expected effect, were the workers' own values known to be these."""
        explained = sum(precision * float(values[worker]) for worker, precision in self._readings)
        return (self._pull - explained) / self._precision

    def add(self, worker: int, precision: float, pull: float) -> None:
        self._readings.append((worker, precision))
        self._precision += precision
        self._pull += pull


class Beliefs:
    def __init__(self, list_prices: Sequence[float | None], typical_cost: float) -> None:
        self.size = len(list_prices)
        self.tallies: dict[str, list[Tally]] = {}
        self.tasks: dict[str, int] = {}
        self._free = typical_cost * 1e-4
        logs = [None if price is None else math.log(max(price, self._free)) for price in list_prices]
        known = [log for log in logs if log is not None]
        centre = float(np.median(known)) if known else math.log(typical_cost)
        log_price = np.array([centre if log is None else log for log in logs])
        doubt = np.array([2.0 if log is None else 0.5 for log in logs])
        self.price = Effects(Prior(log_price, shared=2.0, worker=doubt, kind=0.5, interaction=0.1))
        # Dearer models tend to be stronger, but only just.
        skill = 0.1 * np.clip(log_price - centre, -3, 3)
        self.skill = Effects(Prior(skill, 0.5, np.full(self.size, 0.2), kind=0.2, interaction=0.04))

    def tallies_of(self, kind: str) -> list[Tally]:
        return self.tallies.get(kind) or [Tally() for _ in range(self.size)]

    def outcome(self, kind: str, worker: int, accepted: bool, ease: TaskEffect) -> None:
        weights, offset, doubt = ease.next_attempt(worker, self.size)
        mean, variance = _project(self.skill, kind, weights)
        precision, pull = _probit(mean + offset, variance + doubt, LUCK, accepted)
        ease.add(worker, precision, pull)
        damping = 1 + precision * doubt
        self.skill.learn(
            kind, weights, precision / damping, (pull - precision * offset) / damping, keep=1 - 1 / MEMORY
        )
        tally = self._tally(kind, worker)
        tally.attempts += 1
        tally.accepted += accepted
        self._watch(kind, worker, cdf((mean + offset) / math.sqrt(variance + doubt + LUCK)), accepted)

    def cost(self, kind: str, worker: int, usd: float, size: TaskEffect) -> None:
        weights, offset, doubt = size.next_attempt(worker, self.size)
        mean, variance = _project(self.price, kind, weights)
        # One freak bill, or a stray zero, must not outweigh a long record.
        reach = 4 * math.sqrt(variance + doubt + COST_NOISE)
        reading = mean + offset + min(max(math.log(max(usd, self._free)) - mean - offset, -reach), reach)
        size.add(worker, 1 / COST_NOISE, reading / COST_NOISE)
        noise = COST_NOISE + doubt
        self.price.learn(kind, weights, 1 / noise, (reading - offset) / noise, keep=1 - 1 / MEMORY)
        tally = self._tally(kind, worker)
        tally.priced += 1
        tally.cost_usd += usd

    def extra_cost(self, kind: str, worker: int, usd: float) -> None:
        self._tally(kind, worker).extra_usd += usd

    def hearsay(self, kind: str, favoured: int, over: int | None) -> None:
        weights = self._unit(favoured) - (0 if over is None else self._unit(over))
        self.skill.learn(kind, weights, *_probit(*_project(self.skill, kind, weights), HEARSAY, True))

    def overturn(self, kind: str, worker: int) -> None:
        """Turn one acceptance into a failure: take back the pull it had, and apply the opposite one."""
        mean, variance = _project(self.skill, kind, self._unit(worker))
        scale = math.sqrt(variance + EASE + LUCK)
        z = mean / scale
        self.skill.learn(kind, self._unit(worker), 0.0, -(hazard(z) + hazard(-z)) / scale)
        tally = self._tally(kind, worker)
        tally.accepted = max(tally.accepted - 1, 0)
        tally.better = Streak()
        tally.worse = tally.worse._replace(accepted=max(tally.worse.accepted - 1, 0))

    def new_version(self, worker: int) -> None:
        self.skill.loosen(worker, NEW_VERSION)
        self.price.loosen(worker, NEW_VERSION)
        for tallies in self.tallies.values():
            tallies[worker].worse = tallies[worker].better = Streak()

    def _watch(self, kind: str, worker: int, chance: float, accepted: bool) -> None:
        tally = self._tally(kind, worker)
        tally.worse = tally.worse.extended(WORSE, chance, accepted)
        tally.better = tally.better.extended(BETTER, chance, accepted)
        streak = max(tally.worse, tally.better)
        if streak.alarming:
            shift, precision = streak.shift()
            level = float(self.skill.posterior(kind).mean[worker]) + shift
            self.skill.detach(kind, worker, AFTER_DRIFT)
            self.skill.learn(kind, self._unit(worker), precision, precision * level)
            tally.worse = tally.better = Streak()
            tally.changes += 1

    def _tally(self, kind: str, worker: int) -> Tally:
        return self.tallies.setdefault(kind, self.tallies_of(kind))[worker]

    def _unit(self, worker: int) -> Floats:
        return np.eye(1, self.size, worker).ravel()


def _project(effects: Effects, kind: str, weights: Floats) -> tuple[float, float]:
    posterior = effects.posterior(kind)
    return float(weights @ posterior.mean), float(weights @ posterior.covariance @ weights)


def _probit(mean: float, variance: float, noise: float, positive: bool) -> tuple[float, float]:
    """The Gaussian reading (precision, pull) that moves a belief as seeing the sign of value + noise does."""
    sign, scale = (1 if positive else -1), math.sqrt(variance + noise)
    z = sign * mean / scale
    slope = sign * hazard(z) / scale
    curvature = hazard(z) * (hazard(z) + z) / scale**2
    remaining = 1 - variance * curvature
    return curvature / remaining, (slope + mean * curvature) / remaining
