"""A trial or a judge's sitting as a run in the ledger: what it spent, and how to carry it on."""

import secrets
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from tiltyard.ledger.journal import Budget, monthly_budget
from tiltyard.ledger.run_index import new_run_id
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Artifacts, Entry, printable
from tiltyard.records.runs import CallFinished, Decision, RunReopened, RunStarted
from tiltyard.records.usage import Usage
from tiltyard.runs.session import current_person

MODE = "trial"


class Invoked(Entry):
    """The command that was typed. Typed again, it carries on where it stopped."""

    entry_type: ClassVar[str] = "trial.invoked"

    command: Literal["trial", "judge"]
    directory: str
    arguments: tuple[str, ...]

    @property
    def typed(self) -> str:
        return shlex.join(["tiltyard", self.command, *self.arguments])


@dataclass
class Account:
    """Prompts and results stay in the trial's own files. The ledger gets only what each call used."""

    ledger: Ledger
    repo: Path
    title: str
    invoked: Invoked
    monthly_cap: float | None = None
    run_id: str = ""

    def open(self, earlier_id: str | None) -> list[Budget]:
        """Carries on the earlier run if this ledger has it. Returns the budgets shared with other runs."""
        if earlier_id and self.ledger.events(earlier_id):
            self.run_id = earlier_id
            self.ledger.append(earlier_id, RunReopened(why="it was run again"), self.invoked)
        else:
            self.run_id = new_run_id()
            started = RunStarted(
                mode=MODE,
                task=printable(self.title),
                kind=MODE,
                repo=printable(str(self.repo)),
                person=current_person(self.repo),
            )
            self.ledger.append(self.run_id, started, self.invoked)
        return [] if self.monthly_cap is None else [monthly_budget(self.ledger, self.monthly_cap)]

    def charge(self, key: str, usage: Usage) -> None:
        """A call that had to be made twice was paid for twice, so each charge has a key of its own."""
        files = Artifacts()
        call = CallFinished(result_id=files.add("It is kept with the trial."), usage=usage)
        key = f"{self.invoked.command}/{key}/{secrets.token_hex(4)}"
        self.ledger.append(self.run_id, call, key=key, files=files)

    def close(self, reason: str, *, pending: bool = False, invalid: bool = False) -> None:
        """`admit` says that the evidence is whole. Only `compare` says what it shows."""
        if pending:
            decision = Decision(verdict="ask", needs="budget", reason=reason)
        else:
            decision = Decision(verdict="rerun" if invalid else "admit", reason=reason)
        self.ledger.append(self.run_id, decision)
