"""A run's journal in the ledger, which also holds the run to its budget."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from tiltyard.ledger.events import Event
from tiltyard.ledger.run_index import spent_since
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Artifacts
from tiltyard.records.journal import BudgetExhaustedError
from tiltyard.records.runs import CallFinished, CallStarted
from tiltyard.records.usage import Usage, dollars


@dataclass
class Budget:
    """Counts known costs only. It may be shared, as by the runs of a batch."""

    name: str
    limit_usd: float
    spent_usd: float = 0.0

    @property
    def exhausted(self) -> bool:
        # Sums of cents are not exact in binary.
        return self.spent_usd >= self.limit_usd - 1e-9


def monthly_budget(ledger: Ledger, cap_usd: float) -> Budget:
    """Against all that the ledger has recorded in this calendar month, by UTC."""
    month = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return Budget("monthly cap", cap_usd, spent_since(ledger, month.timestamp()))


class LedgerJournal:
    def __init__(
        self,
        ledger: Ledger,
        run_id: str,
        *,
        budget_usd: float | None = None,
        shared_budgets: Iterable[Budget] = (),
        on_note: Callable[[str, str], object] | None = None,
    ) -> None:
        self._ledger, self._run_id, self._on_note = ledger, run_id, on_note
        self._finished = finished_calls(ledger.events(run_id))
        self.budgets = list(shared_budgets)
        if budget_usd is not None:
            self.budgets.append(Budget("budget", budget_usd, self.spent_usd))

    @property
    def spent_usd(self) -> float:
        return sum(call.usage.cost_usd or 0.0 for call in self._finished.values())

    @property
    def dollars_left(self) -> float | None:
        return min((budget.limit_usd - budget.spent_usd for budget in self.budgets), default=None)

    def refusal(self) -> str | None:
        """Why nothing more may be spent, if that is so."""
        spent = next((budget for budget in self.budgets if budget.exhausted), None)
        return f"the {spent.name} of {dollars(spent.limit_usd)} is spent" if spent else None

    async def begin(self, key: str) -> str | None:
        if key in self._finished:
            return self._ledger.text(self._finished[key].result_id)
        if refusal := self.refusal():
            raise BudgetExhaustedError(refusal)
        self._ledger.append(self._run_id, CallStarted(), key=key)
        return None

    async def finish(self, key: str, result: str, usage: Usage) -> None:
        files = Artifacts()
        call = CallFinished(result_id=files.add(result), usage=usage)
        self._ledger.append(self._run_id, call, key=key, files=files)
        self._finished[key] = call
        for budget in self.budgets:
            budget.spent_usd += usage.cost_usd or 0.0

    async def note(self, key: str, text: str) -> None:
        if self._on_note:
            self._on_note(key, text)


def finished_calls(events: Iterable[Event]) -> dict[str, CallFinished]:
    return {event.key: event.entry(CallFinished) for event in events if event.holds(CallFinished)}


def interrupted_calls(events: Iterable[Event]) -> list[str]:
    """Keys that were begun more often than they finished. A key with calls under it is only their frame."""
    unfinished: Counter[str] = Counter()
    for event in events:
        if event.holds(CallStarted) or event.holds(CallFinished):
            unfinished[event.key] += 1 if event.holds(CallStarted) else -1
    open_keys = [key for key, count in unfinished.items() if count > 0]
    return [key for key in open_keys if not any(other.startswith(f"{key}/") for other in unfinished)]
