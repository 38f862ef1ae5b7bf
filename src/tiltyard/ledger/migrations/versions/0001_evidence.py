"""Events, artifacts, and the tables derived from them."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

from tiltyard.ledger.schema import append_only_statements

revision = "0001"
down_revision = None


def _text(*names: str) -> list[Column[str]]:
    return [Column(name, Text, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "events",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *_text("stream", "type", "key", "payload", "digest"),
        Column("at", Double, nullable=False),
    )
    op.create_table(
        "artifacts",
        Column("id", Text, primary_key=True),
        Column("size", BigInteger, nullable=False),
        Column("deflated", LargeBinary, nullable=False),
    )
    op.create_table(
        "runs",
        Column("run_id", Text, primary_key=True),
        Column("seq", BigInteger, nullable=False),
        *_text("mode", "title", "kind", "repo", "person"),
        Column("started_at", Double, nullable=False),
        *(Column(name, Text) for name in ("parent_id", "decision", "winner_attempt_id", "review")),
    )
    op.create_table(
        "attempts",
        *(Column(name, Text, primary_key=True) for name in ("run_id", "attempt_id")),
        *_text("worker", "status"),
        Column("cost_usd", Double),
        *(Column(name, Double, nullable=False) for name in ("seconds", "at")),
    )
    op.create_table(
        "spend",
        Column("seq", BigInteger, primary_key=True, autoincrement=False),
        *_text("run_id", "key"),
        Column("cost_usd", Double),
        Column("at", Double, nullable=False),
    )
    op.create_table("caches", Column("name", Text, primary_key=True), *_text("content"))
    op.create_table(
        "rollout_requests",
        Column("request_id", Text, primary_key=True),
        Column("seq", BigInteger, primary_key=True, autoincrement=False),
    )
    op.create_table(
        "rollout_bodies",
        *(Column(name, Text, primary_key=True) for name in ("request_id", "side")),
        *_text("rollout", "user_hash", "input"),
        Column("expires_at", Double, nullable=False),
        Column("output", Text),
    )
    for name, table, columns in (
        ("bodies_by_expiry", "rollout_bodies", ["rollout", "expires_at"]),
        ("events_by_stream", "events", ["stream", "seq"]),
        ("events_by_type", "events", ["type", "seq"]),
        ("runs_by_seq", "runs", ["seq"]),
        ("runs_by_decision", "runs", ["decision", "seq"]),
        ("runs_by_kind", "runs", ["kind", "seq"]),
        ("runs_by_parent", "runs", ["parent_id", "seq"]),
        ("runs_by_repo", "runs", ["repo", "seq"]),
        ("runs_by_review", "runs", ["review", "decision", "seq"]),
        ("attempts_by_worker", "attempts", ["worker", "run_id"]),
        ("spend_by_run", "spend", ["run_id"]),
        ("spend_by_time", "spend", ["at"]),
    ):
        op.create_index(name, table, columns)
    for statement in append_only_statements(op.get_bind().dialect.name):
        op.execute(statement)
