"""Budgets and the monthly cap, kept in the ledger so that every task, process and host sees the same sums.

A paid call is admitted in the transaction that records its intent, and leaves a reservation until its bill is
in. A reservation counts at what its payee's calls usually cost. The running totals make each check take the
same time however large the ledger is.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, select, text

from tiltyard.ledger.projections import month_of
from tiltyard.ledger.schema import reservations, totals, usual_costs
from tiltyard.records.usage import dollars

MONTHLY_CAP = "monthly cap"
# Sums of cents are not exact in binary.
_ROUNDING_USD = 1e-9
# It rises at once and falls by halves, so that one call that failed for free does not open the gates.
_LEARN_COST = text(
    "INSERT INTO usual_costs VALUES (:payee, :usd) ON CONFLICT (payee) DO UPDATE SET usd = CASE"
    " WHEN excluded.usd > usual_costs.usd THEN excluded.usd ELSE (excluded.usd + usual_costs.usd) / 2 END"
)


@dataclass(frozen=True)
class Limit:
    name: str
    usd: float
    run_id: str | None = None
    """The run that it bounds, with that run's tasks. None is the whole ledger in this month, by UTC."""

    def __str__(self) -> str:
        return f"the {self.name} of {dollars(self.usd)}"


@dataclass(frozen=True)
class Balance:
    limit: Limit
    spent_usd: float
    interrupted_usd: float = 0.0
    """What calls that were cut off have probably cost."""
    reserved_usd: float = 0.0
    """What calls in flight will probably cost."""
    reserved_by: frozenset[str] = frozenset()

    @property
    def left_usd(self) -> float:
        return self.limit.usd - self.spent_usd - self.interrupted_usd

    @property
    def refusal(self) -> str | None:
        """Why nothing more may be spent, if that is so."""
        if self.left_usd > _ROUNDING_USD:
            return None
        if self.limit.usd - self.spent_usd > _ROUNDING_USD:
            return f"{self.limit} is spent, counting {dollars(self.interrupted_usd)} for interrupted calls"
        return f"{self.limit} is spent"

    @property
    def is_promised(self) -> bool:
        """Money is left, but the calls in flight will probably take it."""
        return not self.refusal and self.left_usd - self.reserved_usd <= _ROUNDING_USD

    @property
    def overshoot(self) -> str | None:
        over = self.spent_usd - self.limit.usd
        return f"Work in flight overshot {self.limit} by {dollars(over)}." if over > _ROUNDING_USD else None


def limits_for(
    run_id: str, budget_usd: float | None, monthly_cap: float | None, *, name: str = "budget"
) -> list[Limit]:
    own = [] if budget_usd is None else [Limit(name, budget_usd, run_id)]
    return own if monthly_cap is None else [Limit(MONTHLY_CAP, monthly_cap), *own]


def named(limits: Sequence[Limit]) -> str:
    return " and ".join(f"the {limit.name}" for limit in limits)


def read_balances(connection: Connection, limits: Sequence[Limit]) -> list[Balance]:
    return [_balance(connection, limit) for limit in limits]


def _balance(connection: Connection, limit: Limit) -> Balance:
    scope, held = limit.run_id or month_of(time.time()), reservations.c
    covered = (held.run_id == scope) | (held.parent_id == scope) if limit.run_id else held.month == scope
    query = select(held.run_id, held.is_interrupted, held.drawn_usd, usual_costs.c.usd).where(covered)
    # Before the total: a bill that comes in between the two reads is then counted twice, and not missed.
    rows = connection.execute(
        query.join_from(reservations, usual_costs, usual_costs.c.payee == held.payee)
    ).all()
    spent = connection.scalar(select(totals.c.usd).where(totals.c.scope == scope)) or 0.0
    in_flight = [row for row in rows if not row.is_interrupted]
    return Balance(
        limit,
        spent,
        # Work that is billed call by call loses only the call in flight, which has a row of its own.
        interrupted_usd=sum(row.usd for row in rows if row.is_interrupted and row.drawn_usd is None),
        reserved_usd=sum(max(row.usd - (row.drawn_usd or 0.0), 0.0) for row in in_flight),
        reserved_by=frozenset(row.run_id for row in in_flight),
    )


def learn_cost(connection: Connection, payee: str, usd: float) -> None:
    connection.execute(_LEARN_COST, {"payee": payee, "usd": usd})


def mark_interrupted(connection: Connection, which: ColumnElement[bool]) -> None:
    connection.execute(reservations.update().where(which), {"is_interrupted": True})


def reservations_in_flight(connection: Connection, run_ids: Collection[str]) -> dict[str, str]:
    """Each one's run, by its id."""
    held = reservations.c
    query = select(held.id, held.run_id).where(held.run_id.in_(run_ids), ~held.is_interrupted)
    return {row.id: row.run_id for row in connection.execute(query)}
