"""Where the money went, what each sort of result cost, and what routing has saved."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

from tiltyard.ledger.events import Event
from tiltyard.ledger.run_index import RunRow, list_runs
from tiltyard.ledger.schema import runs
from tiltyard.ledger.spending import spend_of
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Record
from tiltyard.records.evidence import Attempt
from tiltyard.records.proof import reaches
from tiltyard.records.runs import Decision
from tiltyard.records.usage import Spend
from tiltyard.routing.memory import Memory
from tiltyard.runs.entries import Feedback, PersonReply, RunPlan, Wave
from tiltyard.runs.learning.results import known_right
from tiltyard.runs.standing import OVERTURNED, RunStanding, standing_of
from tiltyard.runs.state import Run

FEWEST_HOLDOUT_TASKS = 10
Grouping = Literal["worker", "kind", "repo", "person", "day", "week", "month"]
RESULTS = (
    "accepted_patch",
    "right_patch",
    "useful_question",
    "proof_bundle",
    "avoided_review",
    "correct_rejection",
)
NO_WORKER = "(judging and planning)"
TRIALS = "(trials)"
_PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
_PAGE = 500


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
    workers: set[str] = field(default_factory=set)
    """Those that routed tasks went to."""

    def add(self, run: Run) -> None:
        waves, valid = run.entries(Wave), [each for each in run.attempts if each.status != "invalid"]
        if run.plan.tournament or not valid or not waves or run.usage.cost_usd is None:
            return
        self.plan = self.plan or run.plan
        if waves[0].purpose != "holdout":
            self.routed.append(_task(run, run.attempts))
            self.weak_gates += run.weak_gate
            self.workers.update(each.worker for each in valid)
        elif valid[0] is run.attempts[0]:
            self.holdout.append(_task(run, valid[:1]))

    def result(self, ledger: Ledger) -> Saving | None:
        if not self.routed or self.plan is None:
            return None
        is_measured = len(self.holdout) >= FEWEST_HOLDOUT_TASKS
        ours = _side(self.routed)
        theirs = _side(self.holdout) if is_measured else self._estimated(ledger, self.plan)
        if theirs is None or theirs.usd <= 0 or not (is_measured or ours.usd):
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

    def _estimated(self, ledger: Ledger, plan: RunPlan) -> "_Side | None":
        """On the same kinds of task, behind the same sorts of gate, at what the worker's attempts have cost.

        None unless a worker that has run would have done otherwise than routing did.
        """
        prices = {worker.name: plan.list_prices.get(worker.name) for worker in plan.workers}
        router = Memory(ledger).recall().router(prices, {}, plan.routing)
        bills = defaultdict(list)
        for belief in (
            each for kind in router.kinds for each in router.beliefs(kind) if each.attempt_usd is not None
        ):
            bills[belief.worker].append(belief.attempt_usd or 0.0)
        usd, passed, right = (dict.fromkeys(bills, 0.0) for _ in range(3))
        weak_share = self.weak_gates / len(self.routed)
        for kind, count in Counter(task.kind for task in self.routed).items():
            weight, leak = count / len(self.routed), router.usual_plan(kind, weak_gate=True).leak
            for belief in (each for each in router.beliefs(kind) if each.worker in bills):
                behind_weak_gate = belief.p_right + (1 - belief.p_right) * leak
                bill = fmean(bills[belief.worker]) if belief.attempt_usd is None else belief.attempt_usd
                usd[belief.worker] += weight * bill
                passed[belief.worker] += weight * (
                    weak_share * behind_weak_gate + (1 - weak_share) * belief.p_accept
                )
                right[belief.worker] += weight * belief.p_right
        named = plan.routing.strongest
        strongest = named if named in prices else max(right, key=right.__getitem__, default=None)
        if strongest is None or strongest not in bills or self.workers == {strongest}:
            return None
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


class CostRow(Record):
    name: str
    runs: int
    cost_usd: float
    """All that is known. `spend` says what is not."""
    billed_usd: float
    notional_usd: float
    """List prices for work that a subscription paid for."""
    unpriced_calls: int
    judging_usd: float
    exploration_usd: float
    spend: Spend
    judging: Spend
    exploration: Spend
    review_minutes: float
    tournaments: int
    reviewed: int
    """The delivered patches of which it is known whether they were right."""
    counts: dict[str, int]
    cost_per: dict[str, float | None]
    """None where there is no such result, or a cost is unknown."""


class Costs(Record):
    by: Grouping
    rows: tuple[CostRow, ...]
    total: CostRow
    saving: Saving | None


@dataclass
class _Tally:
    """Of a worker's share in one run, or of many."""

    runs: int = 0
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    spend: Spend = field(default_factory=Spend)
    judging: Spend = field(default_factory=Spend)
    exploration: Spend = field(default_factory=Spend)

    def add_run(self, shares: Collection["_Tally"]) -> None:
        self.runs += 1
        self.sums["tournament"] += any(share.sums.get("raced") for share in shares)
        for share in shares:
            self.spend += share.spend
            self.judging += share.judging
            self.exploration += share.exploration
            for name, amount in share.sums.items():
                self.sums[name] += amount

    def row(self, name: str) -> CostRow:
        sums, counts, usd = self.sums, {result: int(self.sums[result]) for result in RESULTS}, self.spend.usd
        cost_per = {result: usd / n if n and usd is not None else None for result, n in counts.items()}
        if cost_per["right_patch"]:
            # Only some patches are reviewed, and they stand for all that were delivered.
            cost_per["right_patch"] *= sums["reviewed"] / sums["delivered"]
        return CostRow(
            name=name,
            runs=self.runs,
            cost_usd=self.spend.known_usd,
            billed_usd=self.spend.billed_usd,
            notional_usd=self.spend.notional_usd,
            unpriced_calls=self.spend.unpriced,
            judging_usd=self.judging.known_usd,
            exploration_usd=self.exploration.known_usd,
            spend=self.spend,
            judging=self.judging,
            exploration=self.exploration,
            review_minutes=sums["minutes"],
            tournaments=int(sums["tournament"]),
            reviewed=int(sums["reviewed"]),
            counts=counts,
            cost_per=cost_per,
        )


def tally_costs(ledger: Ledger, by: Grouping, *, since: float = 0.0) -> Costs:
    groups: defaultdict[str, _Tally] = defaultdict(_Tally)
    total, saving = _Tally(), SavingTally()
    for row in _rows(ledger, since):
        run = Run.load(ledger, row.run_id)
        shares = _shares_by_worker(run, row, standing_of(ledger, row, run.events))
        total.add_run(shares.values())
        if by == "worker":
            for name, share in shares.items():
                groups[name].add_run([share])
        else:
            groups[_group(row, by)].add_run(shares.values())
        if row.mode == "task" and run.ruling:
            saving.add(run)
    rows = tuple(groups[name].row(name) for name in sorted(groups))
    return Costs(by=by, rows=rows, total=total.row("total"), saving=saving.result(ledger))


def _rows(ledger: Ledger, since: float) -> Iterator[RunRow]:
    before = None
    while page := list_runs(ledger, runs.c.started_at >= since, limit=_PAGE, before=before):
        yield from page
        before = page[-1].run_id


def _group(row: RunRow, by: Grouping) -> str:
    return (
        time.strftime(_PERIODS[by], time.gmtime(row.started_at)) if by in _PERIODS else str(getattr(row, by))
    )


def _shares_by_worker(run: Run, row: RunRow, standing: RunStanding) -> dict[str, _Tally]:
    shares: defaultdict[str, _Tally] = defaultdict(_Tally)
    starts = {start.attempt_id: (start, wave) for wave in run.entries(Wave) for start in wave.starts}
    workers = {name: start.worker for name, (start, _) in starts.items()} | {
        each.attempt_id: each.worker for each in run.attempts
    }
    by_scope: defaultdict[str, list[Event]] = defaultdict(list)
    for event in filter(lambda event: event.key, run.events):
        by_scope[event.key.partition("/")[0]].append(event)
    for scope, events in by_scope.items():
        share, spend = shares[workers.get(scope, TRIALS if scope == "trial" else NO_WORKER)], spend_of(events)
        share.spend += spend
        if scope.startswith("judge") or row.mode == "rank":
            share.judging += spend
        if scope in starts:
            start, wave = starts[scope]
            is_extra = wave.purpose == "tournament" and start is not wave.starts[0]
            if is_extra or wave.purpose in ("exploring", "panel", "holdout"):
                share.exploration += spend
            share.sums["raced"] += wave.purpose in ("tournament", "panel")
    for attempt in (
        each for each in run.attempts if row.mode in ("task", "optimize") and not each.was_made_elsewhere
    ):
        for result, amount in _results(run, standing, attempt).items():
            shares[attempt.worker].sums[result] += amount
    return shares


def _results(run: Run, standing: RunStanding, attempt: Attempt) -> dict[str, float]:
    feedback, findings = run.entries(Feedback), attempt.findings
    minutes = sum(each.minutes or 0 for each in feedback if each.attempt_id == attempt.attempt_id)
    is_taken = attempt.attempt_id == standing.taken_attempt_id
    accepted = is_taken and standing.review not in OVERTURNED
    is_proved = is_taken and reaches(run.proof_of(attempt).level, "self_tested")
    right = known_right(run, attempt) if is_taken else None
    needed_a_person = (
        minutes
        or standing.review == "corrected"
        or run.entries(PersonReply)
        or len(run.entries(Decision)) > 1
    )
    return {
        "minutes": minutes,
        "delivered": is_taken,
        "reviewed": right is not None,
        "accepted_patch": accepted,
        "right_patch": bool(right),
        "useful_question": bool(attempt.question) and any(each.question_helped for each in feedback),
        "proof_bundle": is_proved,
        "avoided_review": accepted and is_proved and not needed_a_person,
        "correct_rejection": bool(findings.files) and attempt.status in ("failed", "disqualified"),
    }
