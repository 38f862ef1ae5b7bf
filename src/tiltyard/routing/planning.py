"""One decision: from what a task has seen so far, who goes next, and the whole plan behind that."""

import math
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from tiltyard.routing.beliefs import SIZE, Beliefs, Seen, TaskEffect
from tiltyard.routing.cascade import MARGIN, Outlook, Stakes, Try, outlook
from tiltyard.routing.explanations import (
    Advice,
    RoutePlan,
    Step,
    Stop,
    StrategyEstimate,
    interval,
    passing,
    quoted_cost,
)
from tiltyard.stats.gaussian import Floats

REMEMBERED = 4096


@dataclass
class TaskHistory:
    seen: list[Seen] = field(default_factory=list)
    skipped: set[int] = field(default_factory=set)
    size: TaskEffect = field(default_factory=lambda: TaskEffect(SIZE))

    @property
    def attempted(self) -> bool:
        return bool(self.seen)

    @property
    def passed(self) -> list[int]:
        return list(dict.fromkeys(each.worker for each in self.seen if each.passed))

    @property
    def failed(self) -> list[int]:
        return list(dict.fromkeys(each.worker for each in self.seen if each.passed is False))

    def attempt_by(self, worker: int) -> Seen | None:
        """The one that a review is about: the worker's latest pass, or else its latest attempt."""
        own = [each for each in reversed(self.seen) if each.worker == worker]
        return max(own, key=lambda each: bool(each.passed), default=None)


class Tasks:
    """Callers need not say when a task is over: the one left untouched longest makes room."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, TaskHistory] = OrderedDict()

    def peek(self, task_id: str) -> TaskHistory:
        return self._recent.get(task_id) or TaskHistory()

    def touch(self, task_id: str) -> TaskHistory:
        progress = self._recent[task_id] = self.peek(task_id)
        self._recent.move_to_end(task_id)
        if len(self._recent) > REMEMBERED:
            self._recent.popitem(last=False)
        return progress


# How often two passing patches agree, as `benchmarks/proof.py` measures it.
BOTH_RIGHT_AGREE, ONE_RIGHT_AGREES, BOTH_WRONG_AGREE = 0.52, 0.11, 0.26
# Assumed: how often a rival's tests corroborate a right patch, and a wrong one, that it does not agree with.
TESTS_BACK_RIGHT, TESTS_BACK_WRONG = 0.35, 0.15
# Assumed: the share of a task's worth that it costs to have to ask a person.
ASKING = 0.25
# Every axis of length two in this module is (right, wrong).
_AGREE = np.array([[BOTH_RIGHT_AGREE, ONE_RIGHT_AGREES], [ONE_RIGHT_AGREES, BOTH_WRONG_AGREE]])
_CORROBORATE = 1 - (1 - _AGREE) * (1 - np.array([[TESTS_BACK_RIGHT], [TESTS_BACK_WRONG]]))


@dataclass(frozen=True)
class OpinionLimits:
    """The limits within which a caller who can compare patches may buy opinions."""

    kin: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By worker, the others that run on its model."""
    dollars_left: float | None = None
    strangers: Collection[str] = ()
    """Workers with no price and no record, whose opinion cannot be valued."""

    def are_kin(self, one: str, other: str) -> bool:
        return other in self.kin.get(one, ()) or one in self.kin.get(other, ())


@dataclass(frozen=True)
class ScriptWeigher:
    """Weighs scripts. A script asks its workers in turn, and stops as soon as two patches agree."""

    view: Outlook
    costs: Sequence[float]
    names: Sequence[str]
    progress: TaskHistory
    waiting: Sequence[int]
    stakes: Stakes
    slots: int
    opinion_limits: OpinionLimits

    def best_pair(self, usual: int) -> StrategyEstimate | None:
        """Two cheaper workers, and then either the strongest or the one that would usually go first."""
        ease, known = self.view.ease_after(self.progress.failed), self._known
        scripts = [
            (*pair, last)
            for last in dict.fromkeys([*self._by_strength[:1], *([usual] if usual in known else [])])
            for pair in combinations([one for one in known if self.costs[one] < self.costs[last]], 2)
            if not self._are_kin(*pair)
        ]
        nothing = np.zeros((2, len(ease)))
        options = [self._follow(script, nothing, ease) for script in scripts if self._fits(script)]
        return max(options, key=lambda option: option.value_usd, default=None)

    def advice(self, leader: int, is_short: bool) -> Advice:
        others = [one for one in self._by_strength if not self._are_kin(leader, one)]
        if not others:
            return Advice(worker=None, reason="No second opinion: no other worker has a price or a record.")
        scripts = [*((one,) for one in others), *((one, others[0]) for one in others[1:])]
        held, no_patch = self._held(leader), np.zeros_like(self.view.chances[leader])
        options = [self._follow(script, held, no_patch, is_short) for script in scripts if self._fits(script)]
        if not options:
            return Advice(worker=None, reason="No second opinion: it would overrun the budget.")
        best = max(options, key=lambda option: option.value_usd - (MARGIN - 1) * option.cost_usd)
        gain = best.value_usd + best.cost_usd - self._follow((), held, no_patch, is_short).value_usd
        standing = f"{self.names[leader]}'s patch is {held[0].sum():.0%} likely to be right"
        standing += ", but needs more proof to be admitted" if is_short else ""
        asked = ", and if need be ".join(best.workers)
        figures = f"asking {asked} promises ${max(gain, 0):.2f} for about ${best.cost_usd:.3g}"
        if gain <= MARGIN * best.cost_usd:
            return Advice(
                worker=None, reason=f"A second opinion is not worth its cost: {standing}; {figures}."
            )
        return Advice(worker=best.workers[0], reason=f"A second opinion: {standing}; {figures}.")

    def _follow(
        self, script: Sequence[int], held: Floats, no_patch: Floats, is_short: bool = False
    ) -> StrategyEstimate:
        """`held` is the chance, at each ease, that the best patch so far is right, and that it is wrong."""
        match = (_CORROBORATE if is_short else _AGREE)[:, :, None]
        admitted, cost = np.zeros(2), 0.0
        for worker in script:
            cost += self.costs[worker] * float(held.sum() + no_patch.sum())
            passes = self._passes(worker)
            fails, both = 1 - passes.sum(axis=0), held[:, None] * passes
            admitted += _likelier(both * match).sum(axis=1)
            held = _likelier(both * (1 - match)) + held * fails + no_patch * passes
            no_patch = no_patch * fails
        right, wrong = (admitted if is_short else admitted + held.sum(axis=1)).tolist()
        asking = ASKING * self.stakes.worth * float(held.sum()) if is_short else 0.0
        return StrategyEstimate(
            strategy="second_opinion",
            workers=tuple(self.names[worker] for worker in script),
            p_right=right,
            p_wrong=wrong,
            cost_usd=cost,
            value_usd=self.stakes.value(right, wrong) - asking - cost,
        )

    def _held(self, leader: int) -> Floats:
        """What the task's attempts say of the leader's patch. No other that passed agreed with it."""
        held = self.view.ease_after(self.progress.failed) * self._passes(leader)
        for rival in self.progress.passed:
            if rival != leader:
                differ = np.ones((2, 2)) if self._are_kin(leader, rival) else 1 - _AGREE
                held = held * (differ @ self._passes(rival))
        return np.asarray(held / held.sum())

    def _passes(self, worker: int) -> Floats:
        right = self.view.chances[worker]
        return np.array([right, (1 - right) * self.view.leak])

    @property
    def _known(self) -> list[int]:
        return [one for one in self.waiting if self.names[one] not in self.opinion_limits.strangers]

    @property
    def _by_strength(self) -> list[int]:
        chances = self.view.chances_after(self.progress.failed)
        return sorted(self._known, key=lambda worker: -chances[worker])

    def _are_kin(self, one: int, other: int) -> bool:
        return self.opinion_limits.are_kin(self.names[one], self.names[other])

    def _fits(self, script: Sequence[int]) -> bool:
        budget = math.inf if self.opinion_limits.dollars_left is None else self.opinion_limits.dollars_left
        return len(script) <= self.slots and sum(self.costs[worker] for worker in script) <= budget


def explain_choice(direct: StrategyEstimate, pair: StrategyEstimate | None) -> str:
    straight = f"going straight to {direct.workers[0]} ({_figures(direct)})"
    if pair is None:
        return f"The gate is weak, so it is {straight}. No two cheaper workers can be asked first."
    first, second, last = pair.workers
    asking = f"asking {first} and {second}, then {last} unless they agree ({_figures(pair)})"
    better, worse = (asking, straight) if pair.value_usd > direct.value_usd else (straight, asking)
    return f"The gate is weak, and {better} beats {worse}."


def _figures(option: StrategyEstimate) -> str:
    return f"{option.p_right:.0%} right, {option.p_wrong:.0%} wrong, about ${option.cost_usd:.3g}"


def _likelier(both: Floats) -> Floats:
    """From the joint chances of two patches, those of the one that is more often right."""
    first, second = both.sum(axis=1), both.sum(axis=0)
    return np.asarray(first if first[0].sum() >= second[0].sum() else second)


@dataclass(frozen=True)
class NextMove:
    beliefs: Beliefs
    names: Sequence[str]
    kind: str
    weak_gate: bool
    progress: TaskHistory
    waiting: Sequence[int]
    stakes: Stakes
    slots: int
    is_routine: bool
    may_duel: bool
    random: np.random.Generator | None

    @cached_property
    def next(self) -> list[int]:
        if self.progress.passed:
            return []
        first = next(self._tries(self._outlook, []), None)
        # The user asked for this task, so it gets one try whatever that costs.
        if first is None or (self.progress.attempted and not self._pays(first)):
            return []
        if not self.may_duel or self.progress.attempted or self.slots < 2:
            return [first.worker]
        rival = next(self._tries(self._view(self.random), []))
        duel = rival.worker != first.worker and self._pays(rival)
        return [first.worker, rival.worker] if duel else [first.worker]

    def opinions(self, opinion_limits: OpinionLimits) -> ScriptWeigher:
        return ScriptWeigher(
            self._expected,
            self._quotes,
            self.names,
            self.progress,
            self.waiting,
            self.stakes,
            self.slots,
            opinion_limits,
        )

    def explain(self, worth_reason: str, opinion_limits: OpinionLimits | None) -> RoutePlan:
        plan = self._direct_plan(worth_reason)
        # The strategies are weighed without the luck of exploration, which either could be given.
        usual = replace(self, random=None, may_duel=False)
        if opinion_limits is None or not (self.weak_gate and self.next and usual.next):
            return plan
        if plan.next[0] in opinion_limits.strangers:
            return plan  # A stranger is in no pair, so this is its only way to a record.
        direct = usual._direct(usual._order()[0])
        pair = self.opinions(opinion_limits).best_pair(usual.next[0])
        choice = {
            "options": (direct, pair) if pair else (direct,),
            "strategy_reason": explain_choice(direct, pair),
        }
        if pair is None or pair.value_usd <= direct.value_usd:
            return plan.model_copy(update=choice)
        return plan.model_copy(update=choice | self._paired(pair))

    def _direct_plan(self, worth_reason: str) -> RoutePlan:
        order, refused = self._order()
        direct, (stop, stop_reason) = self._direct(order), self._stop(order, refused)
        names = tuple(self.names[worker] for worker in self.next)
        duel_reason = f"It is unclear whether {' or '.join(names)} should go first on {self.kind} tasks."
        return RoutePlan(
            next=names,
            steps=tuple(self._step(worker, order[:place]) for place, worker in enumerate(order)),
            p_accept=direct.p_right + direct.p_wrong,
            p_right=direct.p_right,
            p_wrong=direct.p_wrong,
            expected_cost_usd=direct.cost_usd,
            leak=self._expected.leak,
            strategy="direct",
            strategy_reason=None,
            options=(direct,),
            wrong_cost=self.stakes.wrong_cost,
            worth=self.stakes.worth,
            worth_reason=worth_reason,
            stop=stop,
            stop_reason=stop_reason,
            duel_reason=duel_reason if len(names) > 1 else None,
        )

    def _paired(self, pair: StrategyEstimate) -> dict[str, object]:
        """How a plan that buys a second opinion differs from the direct one."""
        return {
            "strategy": pair.strategy,
            "next": pair.workers[:2],
            "steps": tuple(self._step(self.names.index(name), []) for name in pair.workers),
            "p_accept": pair.p_right + pair.p_wrong,
            "p_right": pair.p_right,
            "p_wrong": pair.p_wrong,
            "expected_cost_usd": pair.cost_usd,
            "stop": "not_worth_it",
            "stop_reason": f"{pair.workers[-1]} is asked only if the first two do not agree.",
            "duel_reason": None,
        }

    def _direct(self, order: Sequence[int]) -> StrategyEstimate:
        """What comes of trying these in turn, and taking the first patch that passes."""
        right, wrong, cost, all_failed = 0.0, 0.0, 0.0, 1.0
        for place, worker in enumerate(order):
            step = self._step(worker, order[:place])
            right += all_failed * step.p_right
            wrong += all_failed * (step.p_accept - step.p_right)
            cost += step.cost_usd * (1.0 if worker in self.next else all_failed)
            all_failed *= 1 - step.p_accept
        return StrategyEstimate(
            strategy="direct",
            workers=tuple(self.names[worker] for worker in order),
            p_right=right,
            p_wrong=wrong,
            cost_usd=cost,
            value_usd=self.stakes.value(right, wrong) - cost,
        )

    def _step(self, worker: int, after: Sequence[int]) -> Step:
        expected = self._expected
        right = float(expected.chances_after([*self.progress.failed, *after])[worker])
        return Step(
            worker=self.names[worker],
            p_accept=passing(right, expected.leak),
            interval=interval(expected.skill, worker, right, expected.leak),
            p_right=right,
            cost_usd=self._quotes[worker],
        )

    @cached_property
    def _outlook(self) -> Outlook:
        return self._view(self.random)

    @cached_property
    def _expected(self) -> Outlook:
        """The order may be exploring; the figures shown are always these."""
        return self._view(None)

    @cached_property
    def _quotes(self) -> list[float]:
        costs = enumerate(self._expected.costs.tolist())
        return [quoted_cost(self.beliefs, self.kind, worker, usd) for worker, usd in costs]

    def _view(self, random: np.random.Generator | None) -> Outlook:
        return outlook(self.beliefs, self.kind, self.weak_gate, self.progress.size, random)

    def _tries(self, view: Outlook, after: Sequence[int]) -> Iterator[Try]:
        waiting = [one for one in self.waiting if one not in after]
        return view.tries([*self.progress.failed, *after], waiting, self.stakes, self.slots - len(after))

    def _pays(self, retry: Try) -> bool:
        """Until a kind has a track record the risk of a wrong patch is a guess, and no reason to give up."""
        return retry.pays(self.stakes if self.is_routine else self.stakes._replace(wrong_cost=0.0))

    def _order(self) -> tuple[list[int], Try | None]:
        order = list(self.next)
        if self.progress.passed:
            return order, None
        for later in self._tries(self._outlook, self.next):
            if not self._pays(later):
                return order, later
            order.append(later.worker)
        return order, None

    def _stop(self, order: Sequence[int], refused: Try | None) -> tuple[Stop, str]:
        if self.progress.passed:
            return "accepted", "An attempt was accepted."
        if refused is not None:
            risk = f", and a {refused.wrong:.0%} risk of a wrong patch" if refused.wrong >= 0.005 else ""
            return "not_worth_it", (
                f"Another try ({self.names[refused.worker]}) would cost about ${refused.cost:.3g} for a "
                f"{refused.right:.0%} chance of work that is worth ${self.stakes.worth:.3g}{risk}; "
                f"a retry must promise {MARGIN} times its cost."
            )
        if len(order) < len(self.waiting):
            return "attempt_limit", "The limit on attempts for one task is reached."
        return "no_workers", "No eligible worker is left to try."
