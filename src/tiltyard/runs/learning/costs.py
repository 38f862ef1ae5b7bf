"""Where the money went, and what each sort of result cost."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from tiltyard.ledger.journal import finished_calls
from tiltyard.ledger.run_index import RunRow, list_runs
from tiltyard.ledger.schema import runs
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Record
from tiltyard.records.evidence import Attempt
from tiltyard.records.proof import reaches
from tiltyard.records.runs import Applied, Decision
from tiltyard.runs.entries import Feedback, Reply, Wave
from tiltyard.runs.learning.results import known_right
from tiltyard.runs.learning.saving import Saving, SavingTally
from tiltyard.runs.state import Run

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


class CostRow(Record):
    name: str
    runs: int
    cost_usd: float
    """All that is known. With `unpriced_calls` above 0 the true cost is higher."""
    unpriced_calls: int
    judging_usd: float
    exploration_usd: float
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
    runs: int = 0
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, amounts: dict[str, float]) -> None:
        self.runs += 1
        for name, amount in amounts.items():
            self.sums[name] += amount

    def row(self, name: str) -> CostRow:
        sums, counts = self.sums, {result: int(self.sums[result]) for result in RESULTS}
        is_known = not sums["unpriced"]
        cost_per = {result: sums["usd"] / n if n and is_known else None for result, n in counts.items()}
        if cost_per["right_patch"]:
            # Only some patches are reviewed, and they stand for all that were delivered.
            cost_per["right_patch"] *= sums["reviewed"] / sums["delivered"]
        return CostRow(
            name=name,
            runs=self.runs,
            cost_usd=sums["usd"],
            unpriced_calls=int(sums["unpriced"]),
            judging_usd=sums["judging"],
            exploration_usd=sums["exploration"],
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
        shares = _amounts_by_worker(run, row)
        whole = {
            name: sum(share[name] for share in shares.values()) for name in set().union(*shares.values())
        }
        whole["tournament"] = min(whole.get("tournament", 0), 1)
        total.add(whole)
        for name, amounts in (shares if by == "worker" else {_group(row, by): whole}).items():
            groups[name].add(amounts)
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


def _amounts_by_worker(run: Run, row: RunRow) -> dict[str, defaultdict[str, float]]:
    shares: dict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    starts = {start.attempt_id: (start, wave) for wave in run.entries(Wave) for start in wave.starts}
    workers = {name: start.worker for name, (start, _) in starts.items()} | {
        each.attempt_id: each.worker for each in run.attempts
    }
    for key, call in finished_calls(run.events).items():
        scope, usd = key.partition("/")[0], call.usage.cost_usd
        share = shares[workers.get(scope, TRIALS if scope == "trial" else NO_WORKER)]
        share["usd"] += usd or 0.0
        share["unpriced"] += usd is None
        share["judging"] += (usd or 0.0) * scope.startswith("judge")
        if scope in starts:
            start, wave = starts[scope]
            is_extra = wave.purpose == "tournament" and start is not wave.starts[0]
            share["exploration"] += (usd or 0.0) * (
                is_extra or wave.purpose in ("exploring", "panel", "holdout")
            )
            share["tournament"] = max(share["tournament"], wave.purpose in ("tournament", "panel"))
    for attempt in run.attempts if row.mode == "task" else ():
        for result, amount in _results(run, row, attempt).items():
            shares[attempt.worker][result] += amount
    return shares


def _results(run: Run, row: RunRow, attempt: Attempt) -> dict[str, float]:
    feedback, applied, findings = run.entries(Feedback), run.latest(Applied), attempt.findings
    minutes = sum(each.minutes or 0 for each in feedback if each.attempt_id == attempt.attempt_id)
    is_taken = attempt.attempt_id == (applied.attempt_id if applied else run.winner_attempt_id)
    accepted = is_taken and row.review not in ("rejected", "reverted")
    is_proved = is_taken and reaches(run.proof_of(attempt).level, "self_tested")
    right = known_right(run, attempt) if is_taken else None
    needed_a_person = (
        minutes or row.review == "corrected" or run.entries(Reply) or len(run.entries(Decision)) > 1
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
