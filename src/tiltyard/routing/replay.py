"""The router and its baselines, run online over recorded outcomes. Only attempts made are revealed."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

from tiltyard.errors import UsageError
from tiltyard.records.base import Record
from tiltyard.routing.router import WORTH_MULTIPLE, Router


class Outcome(NamedTuple):
    """One recorded attempt. A tuple, since tables of these run to millions of rows."""

    task_id: str
    kind: str
    worker: str
    accepted: bool
    cost_usd: float | None


class Result(NamedTuple):
    accepted: bool
    cost_usd: float


@dataclass(frozen=True)
class Task:
    id: str
    kind: str
    results: dict[str, Result]


@dataclass(frozen=True)
class Pool:
    """The tasks on which every one of some workers has an outcome and a cost."""

    workers: tuple[str, ...]
    tasks: tuple[Task, ...]
    left_out: int

    @classmethod
    def of(cls, outcomes: Iterable[Outcome], workers: Sequence[str] = ()) -> Self:
        tasks: dict[str, Task] = {}
        seen: dict[str, None] = {}
        for task_id, kind, worker, accepted, cost_usd in outcomes:
            seen[worker] = None
            task = tasks.get(task_id) or tasks.setdefault(task_id, Task(task_id, kind, {}))
            if cost_usd is not None:
                task.results.setdefault(worker, Result(accepted, cost_usd))
        if unknown := [worker for worker in workers if worker not in seen]:
            fix = f"Choose from: {', '.join(seen)}."
            raise UsageError("unknown_worker", f"There are no outcomes for {', '.join(unknown)}.", fix)
        chosen = dict.fromkeys(workers or seen)
        complete = tuple(task for task in tasks.values() if chosen.keys() <= task.results.keys())
        if not complete:
            message = "No task has both an outcome and a cost for every worker."
            raise UsageError(
                "no_complete_tasks", message, "Name fewer workers with --worker, or add the costs."
            )
        return cls(tuple(chosen), complete, len(tasks) - len(complete))

    def mean_cost(self, worker: str) -> float:
        return fmean(task.results[worker].cost_usd for task in self.tasks)

    @property
    def strongest(self) -> str:
        wins = {worker: sum(task.results[worker].accepted for task in self.tasks) for worker in self.workers}
        return min(self.workers, key=lambda worker: (-wins[worker], self.mean_cost(worker)))

    @property
    def default_worth(self) -> float | None:
        return WORTH_MULTIPLE * self.mean_cost(self.strongest) or None

    def shuffled(self, seed: int) -> list[Task]:
        return random.Random(seed).sample(self.tasks, len(self.tasks))


@dataclass(frozen=True)
class Conditions:
    """`leak` is the share of bad attempts that pass the gate; `told` is whether the router hears of them."""

    leak: float = 0.0
    told: bool = False
    review_usd: float = 0.0


PERFECT_GATE = Conditions()


class Score(Record):
    """Totals over the tasks, averaged over seeds. Shares are against always using the strongest worker."""

    policy: str
    accepted: float
    cost_usd: float
    accepted_share: float | None
    spend_share: float | None


class Replay(Record):
    workers: tuple[str, ...]
    strongest: str
    tasks: int
    left_out: int
    worth: float | None
    seeds: int
    scores: tuple[Score, ...]


def replay(
    pool: Pool,
    *,
    worth: float | None = None,
    seeds: int = 20,
    first: int | None = None,
    conditions: Conditions = PERFECT_GATE,
) -> Replay:
    """Each seed shuffles the tasks and starts a cold router. `first` keeps only that many tasks of each."""
    worth = pool.default_worth if worth is None else worth
    orders = [pool.shuffled(seed)[:first] for seed in range(seeds)]
    results: dict[str, list[Result]] = {"router": []}
    for seed, tasks in enumerate(orders):
        router, luck = Router(pool.workers, worth=worth, seed=seed), random.Random(seed)
        results["router"] += [_route(router, task, conditions, luck) for task in tasks]
    for name, policy in _baselines(pool, conditions.review_usd).items():
        outcome = {task.id: policy(task) for task in pool.tasks}
        results[name] = [outcome[task.id] for tasks in orders for task in tasks]
    return Replay(
        workers=pool.workers,
        strongest=pool.strongest,
        tasks=len(orders[0]),
        left_out=pool.left_out,
        worth=worth,
        seeds=seeds,
        scores=tuple(_score(name, own, results["strongest"], seeds) for name, own in results.items()),
    )


def _route(router: Router, task: Task, conditions: Conditions, luck: random.Random) -> Result:
    shipped, cost = [], 0.0
    while chosen := router.choose(task.id, task.kind):
        for worker in chosen:
            good, usd = task.results[worker]
            passed = good or luck.random() < conditions.leak
            router.observe(task.id, task.kind, worker, accepted=passed, cost_usd=usd)
            cost += usd
            if passed:
                shipped.append(good)
            else:
                router.charge(task.kind, worker, conditions.review_usd)
                cost += conditions.review_usd
            if passed and not good and conditions.told:
                router.overturn(task.kind, worker)
    return Result(bool(shipped) and shipped[0], cost)


def _baselines(pool: Pool, review_usd: float) -> dict[str, Callable[[Task], Result]]:
    """These know in hindsight who is strongest and cheapest, and always have a perfect gate."""
    strongest, by_cost = pool.strongest, sorted(pool.workers, key=pool.mean_cost)
    ladder = list(dict.fromkeys([*by_cost[:2], strongest]))

    def attempt(task: Task, workers: Sequence[str], *, escalate: bool = True) -> Result:
        accepted, cost = False, 0.0
        for good, usd in (task.results[worker] for worker in workers):
            accepted, cost = accepted or good, cost + usd + (0 if good else review_usd)
            if accepted and escalate:
                break
        return Result(accepted, cost)

    def oracle(task: Task) -> Result:
        passing = [task.results[worker] for worker in pool.workers if task.results[worker].accepted]
        return min(passing, default=Result(False, 0.0))

    return {
        "strongest": lambda task: attempt(task, [strongest]),
        "cheapest": lambda task: attempt(task, by_cost[:1]),
        "two cheapest, then strongest": lambda task: attempt(task, ladder),
        "tournament on every task": lambda task: attempt(task, pool.workers, escalate=False),
        "oracle": oracle,
    }


def _score(policy: str, results: Sequence[Result], reference: Sequence[Result], seeds: int) -> Score:
    accepted, cost = map(sum, zip(*results, strict=True))
    reference_accepted, reference_cost = map(sum, zip(*reference, strict=True))
    return Score(
        policy=policy,
        accepted=accepted / seeds,
        cost_usd=cost / seeds,
        accepted_share=accepted / reference_accepted if reference_accepted else None,
        spend_share=cost / reference_cost if reference_cost else None,
    )
