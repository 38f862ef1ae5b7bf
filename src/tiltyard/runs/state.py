"""A run as its events tell it."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast

from tiltyard.errors import ChangedError, Exit, UsageError
from tiltyard.ledger.events import E, Event, intact
from tiltyard.ledger.spending import finished_calls, spend_of
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Entry, fingerprint
from tiltyard.records.contract import Contract
from tiltyard.records.evidence import Attempt, Baseline
from tiltyard.records.judging import JudgeApproval, Ranked
from tiltyard.records.proof import Level, Opinion, Opinions, Panel, Proof, Reviews, reaches
from tiltyard.records.runs import EXIT_CODES, Applied, Decision, Ending, RunReopened, RunStarted
from tiltyard.records.usage import Spend, Usage, total_usage
from tiltyard.referee.proof import AttemptEvidence, explain, prove, seconded_in, with_chance
from tiltyard.routing.lessons import Relabelled
from tiltyard.runs.entries import (
    Adopted,
    BatchPlan,
    Feedback,
    PersonReply,
    Plan,
    ProposedTests,
    PullRequest,
    RunPlan,
    Start,
    Terms,
    Wave,
)
from tiltyard.runs.withholding import withheld

_TURNS = {Decision.entry_type, RunReopened.entry_type, Feedback.entry_type}
_SAID_ELSEWHERE = {"verdict", "winner_attempt_id", "proof", "scoring"}


class Run:
    def __init__(self, run_id: str, events: Iterable[Event], project_root: Path | None = None) -> None:
        self.run_id = run_id
        self._project_root = project_root
        self.events = list(events)
        self._parsed: dict[int, Entry] = {}
        self._hiding: Contract | None = None

    @classmethod
    def load(cls, ledger: Ledger, run_id: str) -> Self:
        run = cls(run_id, intact(ledger.events(run_id)), ledger.project_root)
        if ledger.withholds_hidden_gates and (plan := run.latest(RunPlan) or run.latest(BatchPlan)):
            run._hiding = (plan if isinstance(plan, RunPlan) else plan.template).contract
        return run

    def refresh(self, ledger: Ledger) -> None:
        self.take_in(ledger.events(self.run_id, after=self.position))

    def take_in(self, events: Iterable[Event]) -> None:
        self.events += [event for event in events if event.seq > self.position]

    @property
    def position(self) -> int:
        return self.events[-1].seq if self.events else 0

    def including(self, entries: Iterable[Entry]) -> "Run":
        """The run as it will be once these are stored."""
        future = Run(self.run_id, self.events, self._project_root)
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
                    entry = self._relocated(event.entry(entry_type))
                    self._parsed[event.seq] = withheld(entry, self._hiding) if self._hiding else entry
                found.append(cast(E, self._parsed[event.seq]))
        return found[::-1]

    def _relocated(self, entry: Entry) -> Entry:
        """A project that was moved or copied has taken its runs' snapshots along."""
        if not (isinstance(entry, RunPlan) and self._project_root):
            return entry
        moved = {}
        for name, contract in (("contract", entry.contract), ("live", entry.live)):
            base = contract and contract.base and contract.base.in_project(str(self._project_root))
            if contract and base and base != contract.base and Path(base.store).is_dir():
                moved[name] = contract.model_copy(update={"base": base})
        return entry.model_copy(update=moved)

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
    def any_plan(self) -> Plan:
        """Whichever sort its mode has."""
        return self.latest(RunPlan) or self.latest(BatchPlan) or self.latest(Terms) or Terms()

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
        started = {
            start.attempt_id for wave in self.entries(Wave, since=PersonReply) for start in wave.starts
        }
        return [attempt for attempt in self.attempts if attempt.attempt_id in started]

    @property
    def pending(self) -> list[Start]:
        finished = {attempt.attempt_id for attempt in self.entries(Attempt)}
        starts = (start for wave in self.entries(Wave, since=PersonReply) for start in wave.starts)
        return [start for start in starts if start.attempt_id not in finished]

    def seconds_left(self) -> float | None:
        """Until the deadline, which counts from the start or from a person's last reply."""
        began = next(
            each.at for each in reversed(self.events) if each.holds(PersonReply) or each is self.events[0]
        )
        return self.plan.deadline and began + self.plan.deadline - time.time()

    def find_pending(self, reference: str) -> Start | None:
        """By id, or by its worker's name."""
        pending = self.pending
        by_id = [start for start in pending if start.attempt_id == reference]
        return next(iter(by_id or [start for start in pending if start.worker == reference]), None)

    def start_of(self, attempt: Attempt) -> Start:
        starts = (start for wave in self.entries(Wave) for start in wave.starts)
        return next(start for start in starts if start.attempt_id == attempt.attempt_id)

    def events_under(self, scope: str) -> list[Event]:
        return [event for event in self.events if event.key.startswith(f"{scope}/")]

    @property
    def builds_on(self) -> str | None:
        """The attempt whose patch this round started from."""
        waves = self.entries(Wave, since=PersonReply)
        return waves[0].starts[0].builds_on if waves else None

    @property
    def ruling(self) -> Decision | None:
        """The decision in full. None while the run is unfinished."""
        return self.latest(Decision, since=RunReopened)

    @property
    def decision(self) -> Ending | None:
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
        usage = total_usage(call.usage for call in finished_calls(self.events).values())
        return usage.model_copy(update={"cost_usd": self.spend.usd})

    @property
    def spend(self) -> Spend:
        return spend_of(self.events) + (self.latest(Terms) or Terms()).spent_elsewhere

    @property
    def exit_code(self) -> Exit:
        return EXIT_CODES[self.decision]

    @property
    def reviewed_attempt_id(self) -> str | None:
        """What a review concerns: the attempt that was last applied or offered, or else the leading one."""
        deed = self.latest(Applied, since=RunReopened) or self.latest(PullRequest, since=RunReopened)
        return (deed.attempt_id if deed else None) or self.leading_attempt_id

    @property
    def as_seen(self) -> str:
        """Changes with the question, the attempt under review, and each review. A form carries it."""
        turns = [event.digest for event in self.events if event.type in _TURNS]
        return fingerprint([self.run_id, turns, self.reviewed_attempt_id])[:16]

    def refuse_if_changed(self, seen: str | None) -> None:
        if seen is not None and seen != self.as_seen:
            message = f"The run {self.run_id} has changed since that page was shown."
            raise ChangedError("changed", message, "Read it again, and send the form if you still mean it.")

    def feedback_on(self, attempt_id: str) -> list[Feedback]:
        """A review of an optimisation is one of each attempt that it adopted. They share its minutes."""
        said, adopted = self.entries(Feedback), self.entries(Adopted)
        arm = next((each.arm for each in adopted if each.attempt_id == attempt_id), None)
        heads = {each.head for each in adopted if each.arm == arm}
        shares = sum(each.arm == arm for each in adopted)
        return [
            each.model_copy(update={"minutes": each.minutes / shares})
            if each.minutes and each.attempt_id in heads
            else each
            for each in said
            if each.attempt_id == attempt_id or each.attempt_id in heads
        ]

    def refuse_unless_task(self) -> None:
        if (mode := self.started.mode) != "task":
            fix = "Its contract is frozen: start a new run with what should change."
            raise UsageError("wrong_mode", f"{self.run_id} is a run of `{mode}`, not a single task.", fix)

    @property
    def is_check(self) -> bool:
        """It has no workers, and only referees what was made elsewhere."""
        return not self.plan.workers

    @property
    def weak_gate(self) -> bool:
        return self.plan.contract.is_weak(self.baseline)

    @property
    def proof(self) -> Proof | None:
        """The winner's."""
        if not (ruling := self.ruling) or not ruling.winner_attempt_id:
            return None
        return ruling.proof or self.proof_with_chance(self.attempt(ruling.winner_attempt_id), {})

    def proof_of(self, attempt: Attempt) -> Proof:
        name, findings = attempt.attempt_id, attempt.findings
        if findings.fixes is None and self.plan.contract.base and not self.weak_gate:
            # Older ledgers do not say what was fixed.
            findings = findings.model_copy(update={"fixes": ("what failed on the base",)})
        approvals = [each for each in self.entries(JudgeApproval) if each.attempt_id == name]
        exhibits = AttemptEvidence(
            findings,
            self.opinions_of(attempt),
            approvals[-1] if approvals else None,
            seconded=seconded_in(each for entry in self.entries(Opinions) for each in entry.opinions),
        )
        proof = prove(exhibits)
        for decision in (each for each in self.entries(Decision) if each.winner_attempt_id == name):
            # Nor do they name who approved, but only a person could admit a patch with no proof.
            is_unnamed = decision.proof is None and proof.level == "none" and self.plan.contract.base
            if person := decision.approved_by or (is_unnamed and "a person"):
                proof = prove(replace(exhibits, approved_by=person))
        return proof

    def proof_with_chance(self, attempt: Attempt, reviews: Mapping[Level, Reviews]) -> Proof:
        """No chance has been measured for a text."""
        proof = self.proof_of(attempt)
        return with_chance(proof, reviews.get(proof.level, Reviews())) if self.plan.contract.base else proof

    def opinions_of(self, attempt: Attempt) -> list[Opinion]:
        newest = {
            each.rival_id: each
            for entry in self.entries(Opinions)
            for each in entry.opinions
            if each.attempt_id == attempt.attempt_id
        }
        return list(newest.values())

    def is_unproven(self, attempt: Attempt) -> bool:
        """Its proof is short of what the contract requires."""
        return not reaches(self.proof_of(attempt).level, self.plan.contract.required)

    def is_hollow(self, attempt: Attempt) -> bool:
        """It changes no code, and nothing shows that the task needs none."""
        findings = attempt.findings
        return self.plan.goal.needs_code and not (findings.changes_code or findings.proving_tests)

    @property
    def admissible_ids(self) -> tuple[str, ...]:
        """The attempts that count as having done the task."""
        passed = (each for each in self.attempts if each.status == "passed")
        return tuple(
            each.attempt_id for each in passed if not (self.is_hollow(each) or self.is_unproven(each))
        )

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
        ruling, proof = self.ruling, self.proof
        return {
            "run_id": self.run_id,
            "decision": self.decision,
            "winner": self.winner,
            "winner_attempt_id": self.winner_attempt_id,
            "attempts": [self.attempt_json(attempt) for attempt in self.attempts],
            **(ruling.model_dump(mode="json", exclude=_SAID_ELSEWHERE) if ruling else {}),
            "proof": proof and {**proof.model_dump(mode="json"), "explanation": " ".join(explain(proof))},
            "require": self.plan.contract.required,
            **self._judging_json(),
            "task": self.started.task,
            "kind": self.kind,
            "route": [wave.reason for wave in self.entries(Wave)],
            **self.spend_json(),
            "contract": self.plan.contract.hash,
            "base": {"weak_gate": self.weak_gate, "notes": list(self.baseline.notes)},
        }

    def spend_json(self) -> dict[str, Any]:
        spend = self.spend
        return {"cost_usd": spend.usd, "spend": spend.model_dump()}

    def attempt_json(self, attempt: Attempt) -> dict[str, Any]:
        proof = self.proof_of(attempt).model_dump(mode="json")
        level = proof["level"] if attempt.status == "passed" else None
        return {**attempt_json(attempt), "level": level, "evidence": proof["steps"]}

    def _judging_json(self) -> dict[str, Any]:
        brief: dict[str, Any] = {
            "ranking": {"task", "comparisons", "rubric"},
            "comparisons": True,
            "attempt": True,
        }
        parts: dict[str, type[Entry]] = {
            "ranked": Ranked,
            "approval": JudgeApproval,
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
        **attempt.model_dump(mode="json", include={*shown, "scratch", "maybe_scratch", "answered_by"}),
        "cost_usd": attempt.cost_usd,
        **attempt.findings.model_dump(mode="json"),
    }
