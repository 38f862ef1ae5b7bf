"""Running totals, reservations, and who holds each run."""

from datetime import UTC, datetime, timedelta

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text, text

revision = "0002"
down_revision = "0001"

_TOTALS_OF_RUNS = """
    INSERT INTO totals SELECT scope, sum(cost_usd) FROM (
        SELECT run_id AS scope, cost_usd FROM spend
        UNION ALL SELECT parent_id, cost_usd FROM spend JOIN runs USING (run_id) WHERE parent_id IS NOT NULL
    ) AS paid WHERE cost_usd <> 0 GROUP BY scope
"""
_FIRST_PAYMENT = text("SELECT min(at) FROM spend WHERE at >= :start AND cost_usd <> 0")
_TOTAL_OF_MONTH = text(
    "INSERT INTO totals SELECT :scope, sum(cost_usd) FROM spend WHERE at >= :start AND at < :end"
)


def upgrade() -> None:
    op.create_table("totals", Column("scope", Text, primary_key=True), Column("usd", Double, nullable=False))
    op.create_table(
        "usual_costs", Column("payee", Text, primary_key=True), Column("usd", Double, nullable=False)
    )
    op.create_table(
        "reservations",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("run_id", "key", "month", "payee")),
        Column("parent_id", Text),
        Column("drawn_usd", Double),
        Column("is_interrupted", Boolean, nullable=False),
    )
    op.create_table(
        "run_holders",
        Column("run_id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("token", "process")),
    )
    op.execute(_TOTALS_OF_RUNS)
    _total_the_months()


def _total_the_months() -> None:
    connection, end = op.get_bind(), 0.0
    while (first := connection.scalar(_FIRST_PAYMENT, {"start": end})) is not None:
        month = datetime.fromtimestamp(int(first), UTC).replace(day=1, hour=0, minute=0, second=0)
        end = (month + timedelta(days=32)).replace(day=1).timestamp()
        connection.execute(_TOTAL_OF_MONTH, {"scope": f"month {month:%Y-%m}", "start": first, "end": end})
