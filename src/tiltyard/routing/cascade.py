"""An order of attempts from beliefs: most acceptance per dollar first, while a try is worth its cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiltyard.routing.beliefs import COST_NOISE, EASE, LUCK, Beliefs, TaskEffect
from tiltyard.stats.gaussian import Floats, cdfs

# Thompson sampling at full width explores far more than a few hundred tasks can pay back.
EXPLORATION = 0.5
# How far below its estimate an uncertain price is hoped to be, when choosing who opens.
OPTIMISM = 0.3
# Waiting is never free. Without this share of `worth`, a cheap worker that always fails would stay first.
WAITING = 0.005
# A retry must promise this multiple of its cost: the best-looking of several estimates flatters.
MARGIN = 1.1
_EASES = np.linspace(-3.5, 3.5, 21)


class Try(NamedTuple):
    worker: int
    chance: float
    cost: float

    def pays(self, worth: float) -> bool:
        return self.chance * worth >= MARGIN * self.cost


@dataclass(frozen=True)
class Outlook:
    """One view of a task: each worker's chance at each level of the task's ease, and its cost."""

    chances: Floats
    costs: Floats
    hoped_costs: Floats

    def chances_after(self, failed: Sequence[int]) -> Floats:
        """Each worker's chance on a task that these others have failed."""
        ease = np.exp(-(_EASES**2) / 2) * (1 - self.chances[list(failed)]).prod(axis=0)
        return np.asarray(self.chances @ ease / ease.sum())

    def tries(self, failed: Sequence[int], waiting: Sequence[int], worth: float, slots: int) -> Iterator[Try]:
        """The best next try, then the best should that fail too, and so on, whether or not each pays."""
        failed, waiting = list(failed), list(waiting)
        for left in range(slots, max(slots - len(waiting), 0), -1):
            chances = self.chances_after(failed)[waiting]
            costs = (self.costs if failed else self.hoped_costs)[waiting]
            gains = chances * worth - MARGIN * costs
            # Thrift is for when a failure can still be made good: the last try goes for the largest gain.
            thrifty = left > 1 and gains.max() >= 0
            best = int((chances / (costs + WAITING * worth) * (gains >= 0) if thrifty else gains).argmax())
            failed.append(waiting.pop(best))
            yield Try(failed[-1], float(chances[best]), float(self.costs[failed[-1]]))


def outlook(beliefs: Beliefs, kind: str, size: TaskEffect, random: np.random.Generator | None) -> Outlook:
    """The expected outlook or, given a source of randomness, a plausible and hopeful one that explores."""
    skill, price = beliefs.skill.posterior(kind), beliefs.price.posterior(kind)
    tallies = beliefs.tallies_of(kind)
    skills, discounts = skill.mean, np.ones(beliefs.size)
    if random is not None:
        draw = np.linalg.cholesky(skill.covariance) @ random.standard_normal(beliefs.size)
        skills = skills + EXPLORATION * draw
        # Hope grows with the work there is to save on, but not for a worker that never reports its cost.
        reports = np.array([tally.priced > 0 or tally.attempts < 3 for tally in tallies])
        horizon = math.log(2 + beliefs.tasks.get(kind, 0))
        discounts = np.exp(-OPTIMISM * np.sqrt(horizon * price.variance) * reports)
    chances = cdfs((skills[:, None] + math.sqrt(EASE) * _EASES) / np.sqrt(LUCK + skill.variance)[:, None])
    bills = np.exp(price.mean + size.given(price.mean) + (size.variance + COST_NOISE) / 2)
    extras = np.array([tally.extra_usd / (tally.attempts + 1) for tally in tallies])
    return Outlook(chances, bills + extras, bills * discounts + extras)
