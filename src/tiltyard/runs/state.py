"""A run as its events tell it."""

from collections.abc import Iterable
from typing import Any, Self, cast

from tiltyard.errors import Exit, UsageError
from tiltyard.ledger.events import E, Event
from tiltyard.ledger.journal import finished_calls
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Entry
from tiltyard.records.evidence import Attempt, Baseline
from tiltyard.records.judging import Approval, Ranked
from tiltyard.records.panels import Panel
from tiltyard.records.runs import EXIT_CODES, Decision, RunReopened, RunStarted, Verdict
from tiltyard.records.usage import Usage, total_usage
from tiltyard.routing.lessons import Relabelled
from tiltyard.runs.entries import ProposedTests, Reply, RunPlan, Start, Wave


class Run:
    def __init__(self, run_id: str, events: Iterable[Event]) -> None:
        self.run_id = run_id
        self.events = list(events)
        self._parsed: dict[int, Entry] = {}

    @classmethod
    def load(cls, ledger: Ledger, run_id: str) -> Self:
        return cls(run_id, ledger.events(run_id))

    def refresh(self, ledger: Ledger) -> None:
        self.events += ledger.events(self.run_id, after=self.events[-1].seq if self.events else 0)

    def including(self, entries: Iterable[Entry]) -> "Run":
        """The run as it will be once these are stored."""
        future = Run(self.run_id, self.events)
        future._parsed = dict(self._parsed)
        for number, entry in enumerate(entries, 1):
            future.events.append(Event(-number, self.run_id, entry.entry_type, "", 0.0, "", ""))
            future._parsed[-number] = entry
        return future

    def entries(self, entry_type: type[E], *, since: type[Entry] | None = None) -> list[E]:
        """All of one type, or those after the newest entry of the type `since`."""
        found = []
        for event in reversed(self.events):
            if since and event.holds(since):
                break
            if event.holds(entry_type):
                if event.seq not in self._parsed:
                    self._parsed[event.seq] = event.entry(entry_type)
                found.append(cast(E, self._parsed[event.seq]))
        return found[::-1]

    def latest(self, entry_type: type[E], *, since: type[Entry] | None = None) -> E | None:
        return next(reversed(self.entries(entry_type, since=since)), None)

    @property
    def started(self) -> RunStarted:
        return self.entries(RunStarted)[0]

    @property
    def plan(self) -> RunPlan:
        if plan := self.latest(RunPlan):
            return plan
        fix = f"See what it holds with `tiltyard show {self.run_id}`."
        raise UsageError("wrong_mode", f"{self.run_id} is a {self.started.mode} run, not a single task.", fix)

    @property
    def kind(self) -> str:
        return (self.latest(Relabelled) or self.started).kind

    @property
    def baseline(self) -> Baseline:
        return self.latest(Baseline) or Baseline()

    @property
    def attempts(self) -> list[Attempt]:
        """In the order in which they were started."""
        newest = {attempt.attempt_id: attempt for attempt in self.entries(Attempt)}
        planned = [start.attempt_id for wave in self.entries(Wave) for start in wave.starts]
        return [newest[name] for name in dict.fromkeys([*planned, *newest]) if name in newest]

    @property
    def round(self) -> list[Attempt]:
        """The attempts since a person last replied: the ones to decide among."""
        started = {start.attempt_id for wave in self.entries(Wave, since=Reply) for start in wave.starts}
        return [attempt for attempt in self.attempts if attempt.attempt_id in started]

    @property
    def pending(self) -> list[Start]:
        finished = {attempt.attempt_id for attempt in self.entries(Attempt)}
        starts = (start for wave in self.entries(Wave, since=Reply) for start in wave.starts)
        return [start for start in starts if start.attempt_id not in finished]

    @property
    def builds_on(self) -> str | None:
        """The attempt whose patch this round started from."""
        waves = self.entries(Wave, since=Reply)
        return waves[0].starts[0].builds_on if waves else None

    @property
    def ruling(self) -> Decision | None:
        """The decision in full. None while the run is unfinished."""
        return self.latest(Decision, since=RunReopened)

    @property
    def decision(self) -> Verdict | None:
        return self.ruling.verdict if self.ruling else None

    @property
    def winner_attempt_id(self) -> str | None:
        return self.ruling.winner_attempt_id if self.ruling else None

    @property
    def leading_attempt_id(self) -> str | None:
        """The winner, or else the attempt that an open question is mainly about."""
        return self.winner_attempt_id or next(iter(self.ruling.about if self.ruling else ()), None)

    @property
    def winner(self) -> str | None:
        return self.attempt(self.winner_attempt_id).worker if self.winner_attempt_id else None

    @property
    def usage(self) -> Usage:
        """Of every paid call, the judge's included."""
        return total_usage(call.usage for call in finished_calls(self.events).values())

    @property
    def exit_code(self) -> Exit:
        return EXIT_CODES[self.decision]

    def refuse_unless_task(self) -> None:
        if (mode := self.started.mode) != "task":
            fix = "Its contract is frozen: start a new run with what should change."
            raise UsageError("wrong_mode", f"{self.run_id} is a run of `{mode}`, not a single task.", fix)

    def is_unproven(self, attempt: Attempt) -> bool:
        """Under a weak gate, passing means nothing unless tests that were added made the gate strong."""
        contract = self.plan.contract
        is_faster = (found := attempt.findings.measurement) and found.verdict == "improved"
        is_proven = contract.frozen_tests or attempt.findings.proving_tests or is_faster
        return contract.base is not None and self.baseline.weak and not is_proven

    def attempt(self, reference: str) -> Attempt:
        """By id, or a worker's newest by its name."""
        attempts = self.attempts
        by_id = [attempt for attempt in attempts if attempt.attempt_id == reference]
        if found := by_id or [attempt for attempt in attempts if attempt.worker == reference]:
            return found[-1]
        known = ", ".join(f"{attempt.attempt_id} ({attempt.worker})" for attempt in attempts)
        fix = f"Use one of: {known}." if known else "It has no finished attempt yet."
        raise UsageError("unknown_attempt", f"The run {self.run_id} has no attempt {reference!r}.", fix)

    def to_json(self) -> dict[str, Any]:
        ruling = self.ruling
        return {
            "run_id": self.run_id,
            "decision": self.decision,
            "winner": self.winner,
            "winner_attempt_id": self.winner_attempt_id,
            "attempts": [attempt_json(attempt) for attempt in self.attempts],
            **(ruling.model_dump(mode="json", exclude={"verdict", "winner_attempt_id"}) if ruling else {}),
            **self._judging_json(),
            "task": self.started.task,
            "kind": self.kind,
            "route": [wave.reason for wave in self.entries(Wave)],
            "cost_usd": self.usage.cost_usd,
            "contract": self.plan.contract.hash,
            "base": {"weak_gate": self.baseline.weak, "notes": list(self.baseline.notes)},
        }

    def _judging_json(self) -> dict[str, Any]:
        brief: dict[str, Any] = {
            "ranking": {"task", "comparisons", "rubric"},
            "comparisons": True,
            "attempt": True,
        }
        parts: dict[str, type[Entry]] = {
            "ranked": Ranked,
            "approval": Approval,
            "panel": Panel,
            "proposed_tests": ProposedTests,
        }
        found = {name: self.latest(part, since=RunReopened) for name, part in parts.items()}
        return {name: entry and entry.model_dump(mode="json", exclude=brief) for name, entry in found.items()}

    def __repr__(self) -> str:
        return f"Run({self.run_id!r}, decision={self.decision!r}, winner={self.winner!r})"


def attempt_json(attempt: Attempt) -> dict[str, Any]:
    shown = {"attempt_id", "worker", "seconds", "usage", "confinement", "question", "follow_ups", "warnings"}
    return {
        **attempt.model_dump(mode="json", include=shown),
        "cost_usd": attempt.cost_usd,
        **attempt.findings.model_dump(mode="json"),
    }
