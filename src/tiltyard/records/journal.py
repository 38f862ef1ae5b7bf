"""The rule that a finished paid call is never repeated: write intent, call, write result."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from tiltyard.records.base import Record
from tiltyard.records.usage import Usage

R = TypeVar("R", bound=Record)


class BudgetExhaustedError(Exception):
    """Raised in place of starting a paid call."""


class Journal(Protocol):
    """All that a job may know of the ledger. A key names one call, and is the same after a resume."""

    async def begin(self, key: str) -> str | None:
        """Return the call's stored result, or else record the intent to make it and return None.

        Raises `BudgetExhaustedError` when nothing more may be spent.
        """

    async def finish(self, key: str, result: str, usage: Usage) -> None: ...

    async def note(self, key: str, text: str) -> None:
        """Tell whoever is watching what is happening now. Notes are not evidence."""


async def allowance_of(journal: Journal, key: str) -> float | None:
    """The dollars that were left when the open call `key` began. None is no limit.

    Only a journal that keeps to limits, or wraps one, needs an `allowance` method.
    """
    ask: Callable[[str], Awaitable[float | None]] | None = getattr(journal, "allowance", None)
    return await ask(key) if ask else None


async def paid_call(
    journal: Journal,
    key: str,
    result_type: type[R],
    call: Callable[[], Awaitable[R]],
    usage_of: Callable[[R], Usage],
) -> R:
    """Make `call` at most once. It must return its failures as values, so that they are recorded too."""
    if (stored := await journal.begin(key)) is not None:
        return result_type.model_validate_json(stored)
    result = await call()
    await journal.finish(key, result.model_dump_json(), usage_of(result))
    return result


@dataclass(frozen=True)
class ScopedJournal:
    """Puts every key under `scope`."""

    journal: Journal
    scope: str

    async def begin(self, key: str) -> str | None:
        return await self.journal.begin(f"{self.scope}/{key}")

    async def finish(self, key: str, result: str, usage: Usage) -> None:
        await self.journal.finish(f"{self.scope}/{key}", result, usage)

    async def note(self, key: str, text: str) -> None:
        await self.journal.note(f"{self.scope}/{key}", text)

    async def allowance(self, key: str) -> float | None:
        return await allowance_of(self.journal, f"{self.scope}/{key}")


@dataclass
class MemoryJournal:
    """For work that has no ledger."""

    results: dict[str, str] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)

    async def begin(self, key: str) -> str | None:
        return self.results.get(key)

    async def finish(self, key: str, result: str, usage: Usage) -> None:
        self.results[key] = result
        self.usage[key] = usage

    async def note(self, key: str, text: str) -> None:
        pass
