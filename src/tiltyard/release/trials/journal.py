"""A journal of paid calls in one file, so that a trial's folder can be resumed anywhere."""

import fcntl
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tiltyard.attempts.work import WORK_KEY, Work
from tiltyard.errors import UsageError
from tiltyard.ledger.journal import Budget
from tiltyard.records.journal import BudgetExhaustedError
from tiltyard.records.usage import Usage, dollars
from tiltyard.release.redaction import Redactor
from tiltyard.release.trials.account import Account

_RUN_KEY = "run"


class FileJournal:
    def __init__(
        self, file: BinaryIO, redactor: Redactor, budget_usd: float | None, account: Account | None
    ) -> None:
        self._file, self._redactor, self._account = file, redactor, account
        self._results: dict[str, str] = {}
        self._budgets = [Budget("budget", math.inf if budget_usd is None else budget_usd)]
        self.begun_earlier: set[str] = set()
        """Calls of an earlier process that left no result here."""
        file.seek(0)
        for line in file:
            with suppress(ValueError):  # a line that a crash cut short
                self._replay(**json.loads(line))
        file.write(b"\n" if file.tell() else b"")
        if account:
            self._budgets += account.open(self._results.get(_RUN_KEY))
            self._write(key=_RUN_KEY, result=account.run_id)

    async def begin(self, key: str) -> str | None:
        if key in self._results:
            return self._results[key]
        if spent := next((budget for budget in self._budgets if budget.exhausted), None):
            raise BudgetExhaustedError(f"the {spent.name} of {dollars(spent.limit_usd)} is spent")
        self._write(key=key)
        return None

    async def finish(self, key: str, result: str, usage: Usage) -> None:
        """A result that holds a redacted pattern is not stored: redacting it would change what is checked."""
        self._write(key=key, result=result if self._is_clean(key, result) else None, cost_usd=usage.cost_usd)
        os.fsync(self._file.fileno())
        self._spend(key, usage)

    async def note(self, key: str, text: str) -> None:
        pass

    def charge(self, key: str, cost_usd: float) -> None:
        """For a call whose result is kept elsewhere."""
        self._write(key=key, cost_usd=cost_usd)
        self._spend(key, Usage(calls=1, cost_usd=cost_usd))

    def _spend(self, key: str, usage: Usage) -> None:
        for budget in self._budgets:
            budget.spent_usd += usage.cost_usd or 0.0
        if self._account:
            self._account.charge(key, usage)

    def _replay(self, key: str, result: str | None = None, cost_usd: float | None = None) -> None:
        self._budgets[0].spent_usd += cost_usd or 0.0
        if result is None:
            self.begun_earlier.add(key)
        else:
            self._results[key] = result
            self.begun_earlier.discard(key)

    def _write(self, **entry: object) -> None:
        self._file.write(json.dumps(entry).encode() + b"\n")
        self._file.flush()

    def _is_clean(self, key: str, result: str) -> bool:
        # A patch is stored in base64, where no pattern would match.
        patch = Work.model_validate_json(result).output if key.endswith(f"/{WORK_KEY}") else b""
        content = [json.loads(result), patch.decode(errors="replace")]
        return bool(self._redactor.data(content) == content)


@contextmanager
def open_journal(
    path: Path, redactor: Redactor, budget_usd: float | None = None, account: Account | None = None
) -> Iterator[FileJournal]:
    """Refuses while another process has it open."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    except OSError as error:
        raise UsageError(
            "unwritable", f"Cannot write {path}: {error.strerror}.", "Choose another --output."
        ) from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError("busy", f"Another process is writing {path}.", "Wait for it to end.") from None
        yield FileJournal(file, redactor, budget_usd, account)
