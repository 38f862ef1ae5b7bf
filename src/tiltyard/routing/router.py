"""The router: every outcome teaches it who should get the next task. Pure: evidence in, decision out."""

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tiltyard.errors import UsageError
from tiltyard.routing.beliefs import Beliefs
from tiltyard.routing.cascade import outlook
from tiltyard.routing.explanations import Belief, Plan, interval, quoted_cost
from tiltyard.routing.planning import Decision
from tiltyard.routing.snapshot import Snapshot
from tiltyard.routing.tasks import Progress, Tasks

WORTH_MULTIPLE = 5
WORTH_UNINFORMED = 5.0


class Router:
    """Tries the cheapest worker likely to pass, escalates on failure, and stops when a try would not pay.

    `worth` is what an accepted task is worth in dollars; None derives it from costs. `list_prices` are
    guesses at the dollars per attempt. `snapshot` continues from an earlier router, whose workers may differ.
    """

    def __init__(
        self,
        workers: Sequence[str],
        *,
        worth: float | None,
        seed: int = 0,
        list_prices: Mapping[str, float | None] | None = None,
        versions: Mapping[str, str] | None = None,
        max_attempts: int = 4,
        track_record: int = 10,
        snapshot: Mapping[str, Any] | None = None,
    ) -> None:
        _check_settings(workers, worth, max_attempts)
        self.workers = tuple(workers)
        self._worth, self._seed = worth, seed
        self._max_attempts, self._track_record = max_attempts, track_record
        earlier = None if snapshot is None else Snapshot.read(snapshot)
        # A worker that has left keeps its record, in case it returns.
        self._names = list(dict.fromkeys([*(earlier.workers if earlier else ()), *workers]))
        self._indices = {name: index for index, name in enumerate(self._names)}
        self._list_prices = [_dollars((list_prices or {}).get(name), "A list price") for name in self._names]
        self._beliefs = Beliefs(self._list_prices, typical_cost=(worth or WORTH_UNINFORMED) / 10)
        self._tasks = Tasks()
        self._versions = dict(earlier.versions) if earlier else {}
        if earlier:
            earlier.pour_into(self._beliefs)
        for worker, version in (versions or {}).items():
            self.set_version(worker, version)

    def choose(
        self, task_id: str, kind: str, *, eligible: Collection[str] | None = None, duel: bool | None = None
    ) -> list[str]:
        """Who goes next: several is a tournament, and none is "stop". Asking changes nothing.

        `duel` allows or forbids a tournament. By default only a kind without a track record can get one.
        """
        return [self._names[worker] for worker in self._decide(task_id, kind, eligible, duel).next]

    def plan(
        self, task_id: str, kind: str, *, eligible: Collection[str] | None = None, duel: bool | None = None
    ) -> Plan:
        """What `choose` would answer, what would follow it, and why."""
        return self._decide(task_id, kind, eligible, duel).explain(self.worth_reason)

    def usual_plan(self, kind: str, *, eligible: Collection[str] | None = None) -> Plan:
        """The plan for a fresh task of this kind when the router is not exploring."""
        return self._decide(None, kind, eligible, duel=False).explain(self.worth_reason)

    def observe(
        self, task_id: str, kind: str, worker: str, *, accepted: bool, cost_usd: float | None
    ) -> None:
        """Learn from a valid attempt. An unknown cost teaches nothing about cost."""
        index, usd = self._index(worker), _dollars(cost_usd, "cost_usd")
        progress = self._tasks.touch(task_id)
        if not progress.attempted:
            self._beliefs.tasks[kind] = self.tasks_seen(kind) + 1
        self._beliefs.outcome(kind, index, bool(accepted), progress.ease)
        if usd is not None:
            self._beliefs.cost(kind, index, usd, progress.size)
        progress.note(index, accepted)

    def skip(self, task_id: str, worker: str) -> None:
        """An invalid attempt: offer the task to another worker, and learn nothing."""
        self._tasks.touch(task_id).skipped.add(self._index(worker))

    def prefer(self, kind: str, ranking: Sequence[str]) -> None:
        """Weak evidence: a judge ranked these workers' attempts on one task, best first."""
        for better, worse in pairwise([self._index(worker) for worker in dict.fromkeys(ranking)]):
            self._beliefs.hearsay(kind, better, over=worse)

    def credit(self, kind: str, worker: str) -> None:
        """Weak evidence for a worker, such as a question that proved useful."""
        self._beliefs.hearsay(kind, self._index(worker), over=None)

    def overturn(self, kind: str, worker: str) -> None:
        """An attempt observed as accepted was afterwards rejected or reverted."""
        self._beliefs.overturn(kind, self._index(worker))

    def charge(self, kind: str, worker: str, cost_usd: float) -> None:
        """Add what an attempt cost afterwards, in review, waiting or follow-up work."""
        self._beliefs.extra_cost(kind, self._index(worker), _dollars(cost_usd, "cost_usd") or 0.0)

    def set_version(self, worker: str, version: str) -> None:
        """A changed model or prompt starts from a loosened copy of the belief about the old one."""
        index = self._index(worker)
        if self._versions.get(worker, version) != version:
            self._beliefs.new_version(index)
        self._versions[worker] = version

    @property
    def worth(self) -> float:
        return self._worth or WORTH_MULTIPLE * self._dearest()[0] or WORTH_UNINFORMED

    @property
    def worth_reason(self) -> str:
        if self._worth:
            return "as configured"
        usd, worker = self._dearest()
        if not usd:
            return "a default, until a cost is known"
        return f"{WORTH_MULTIPLE} times the mean cost of the dearest worker, {worker}"

    @property
    def kinds(self) -> list[str]:
        return sorted(self._beliefs.tallies)

    def tasks_seen(self, kind: str) -> int:
        return self._beliefs.tasks.get(kind, 0)

    def is_routine(self, kind: str) -> bool:
        return self.tasks_seen(kind) >= self._track_record

    def beliefs(self, kind: str) -> list[Belief]:
        expected, tallies = (
            outlook(self._beliefs, kind, Progress().size, None),
            self._beliefs.tallies_of(kind),
        )
        chances = expected.chances_after([]).tolist()
        return [
            Belief(
                kind=kind,
                worker=self._names[index],
                p_accept=chances[index],
                interval=interval(self._beliefs, kind, index, chances[index]),
                cost_usd=quoted_cost(self._beliefs, kind, index, float(expected.costs[index])),
                attempts=tallies[index].attempts,
                accepted=tallies[index].accepted,
                priced=tallies[index].priced,
                changes=tallies[index].changes,
            )
            for index in map(self._index, self.workers)
        ]

    def snapshot(self) -> dict[str, Any]:
        """All that was learnt, as JSON data for `Router(..., snapshot=...)`. Open tasks are not included."""
        return Snapshot.of(self._beliefs, self._names, self._versions).model_dump(mode="json")

    def _decide(
        self, task_id: str | None, kind: str, eligible: Collection[str] | None, duel: bool | None
    ) -> Decision:
        progress = Progress() if task_id is None else self._tasks.peek(task_id)
        offered = {self._index(name) for name in (self.workers if eligible is None else eligible)}
        return Decision(
            self._beliefs,
            self._names,
            kind,
            progress,
            waiting=sorted(offered - progress.skipped - set(progress.failed)),
            worth=self.worth,
            slots=self._max_attempts - len(progress.failed),
            may_duel=not self.is_routine(kind) if duel is None else duel,
            random=None if task_id is None else _randomness(self._seed, task_id),
        )

    def _dearest(self) -> tuple[float, str]:
        def mean_cost(index: int) -> float:
            tallies = [tallies[index] for tallies in self._beliefs.tallies.values()]
            priced = sum(tally.priced for tally in tallies)
            return sum(t.cost_usd for t in tallies) / priced if priced else self._list_prices[index] or 0.0

        return max((mean_cost(self._index(worker)), worker) for worker in self.workers)

    def _index(self, worker: str) -> int:
        if worker not in self._indices:
            fix = f"Use one of: {', '.join(self.workers)}."
            raise UsageError("unknown_worker", f"The router has no worker named {worker!r}.", fix)
        return self._indices[worker]


def _randomness(seed: int, task_id: str) -> np.random.Generator:
    """Drawn from the task's id, so that a plan and the choices that follow it explore in the same way."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(ascii((seed, task_id)).encode()).digest()[:8]))


def _check_settings(workers: Sequence[str], worth: float | None, max_attempts: int) -> None:
    if isinstance(workers, str) or not workers or len(set(workers)) < len(workers):
        message = f"A router needs a list of distinct worker names, not {workers!r}."
        raise UsageError("bad_workers", message, "Name each worker once.")
    if worth is not None and not 0 < worth < math.inf:
        fix = "Give the dollars that an accepted task is worth to you."
        raise UsageError("bad_worth", f"worth must be a finite number above 0, not {worth}.", fix)
    if max_attempts < 1:
        raise UsageError("bad_max_attempts", f"max_attempts is {max_attempts}.", "Allow at least 1.")


def _dollars(amount: float | None, what: str) -> float | None:
    """NaN is how data frames spell an unknown cost."""
    if amount is None or math.isnan(amount):
        return None
    if not 0 <= amount < math.inf:
        fix = "Give dollars from 0 up, or None if unknown."
        raise UsageError("bad_cost", f"{what} cannot be {amount}.", fix)
    return float(amount)
