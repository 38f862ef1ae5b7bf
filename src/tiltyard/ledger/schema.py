"""The ledger's tables. Events and artifacts are the evidence; most of the rest is derived from them."""

import base64
import contextlib
import zlib
from collections.abc import Iterator

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

REVISION = "0002"
"""The newest migration. Kept here so that opening an up-to-date ledger needs no Alembic."""

metadata = MetaData()
# SQLite only counts up by itself in a column declared INTEGER.
_Position = BigInteger().with_variant(Integer, "sqlite")


class _Payload(TypeDecorator[str]):
    """JSON, which is stored deflated when it is long, as the outcomes of a large test suite are."""

    impl, cache_ok = Text, True
    _MARK, _LONG = "deflated:", 4096

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value is None or len(value) < self._LONG:
            return value
        return self._MARK + base64.b64encode(zlib.compress(value.encode())).decode()

    def process_result_value(self, value: object, dialect: Dialect) -> str:
        """What is damaged is handed on as it is, for the hash chain to find."""
        text = str(value)
        if text.startswith(self._MARK):
            with contextlib.suppress(ValueError, zlib.error):
                return zlib.decompress(base64.b64decode(text.removeprefix(self._MARK))).decode()
        return text


events = Table(
    "events",
    metadata,
    Column("seq", _Position, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("payload", _Payload, nullable=False),
    Column("digest", Text, nullable=False),
    Index("events_by_stream", "stream", "seq"),
    Index("events_by_type", "type", "seq"),
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("deflated", LargeBinary, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("mode", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("repo", Text, nullable=False),
    Column("person", Text, nullable=False),
    Column("parent_id", Text),
    Column("started_at", Double, nullable=False),
    Column("decision", Text),
    Column("winner_attempt_id", Text),
    Column("review", Text),
    Index("runs_by_seq", "seq"),
    Index("runs_by_decision", "decision", "seq"),
    Index("runs_by_kind", "kind", "seq"),
    Index("runs_by_parent", "parent_id", "seq"),
    Index("runs_by_repo", "repo", "seq"),
    Index("runs_by_review", "review", "decision", "seq"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("attempt_id", Text, primary_key=True),
    Column("worker", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("cost_usd", Double),
    Column("seconds", Double, nullable=False),
    Column("at", Double, nullable=False),
    Index("attempts_by_worker", "worker", "run_id"),
)

spend = Table(
    "spend",
    metadata,
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("run_id", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("cost_usd", Double),
    Column("at", Double, nullable=False),
    Index("spend_by_run", "run_id"),
    Index("spend_by_time", "at"),
)

# Known dollars, by run (with its tasks) and by month.
totals = Table(
    "totals",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("usd", Double, nullable=False),
)

# The next three are neither evidence nor derived: they are how processes share money and runs.
usual_costs = Table(
    "usual_costs",
    metadata,
    Column("payee", Text, primary_key=True),
    Column("usd", Double, nullable=False),
)

reservations = Table(
    "reservations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run_id", Text, nullable=False),
    Column("parent_id", Text),
    Column("key", Text, nullable=False),
    Column("month", Text, nullable=False),
    Column("payee", Text, nullable=False),
    Column("drawn_usd", Double),
    Column("is_interrupted", Boolean, nullable=False),
)

run_holders = Table(
    "run_holders",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("token", Text, nullable=False),
    Column("process", Text, nullable=False),
)

caches = Table(
    "caches",
    metadata,
    Column("name", Text, primary_key=True),
    Column("content", Text, nullable=False),
)

rollout_requests = Table(
    "rollout_requests",
    metadata,
    Column("request_id", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
)

# Neither evidence nor derived: users' text, kept on request and until it expires or is deleted.
rollout_bodies = Table(
    "rollout_bodies",
    metadata,
    Column("request_id", Text, primary_key=True),
    Column("side", Text, primary_key=True),
    Column("rollout", Text, nullable=False),
    Column("user_hash", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("input", Text, nullable=False),
    Column("output", Text),
    Index("bodies_by_expiry", "rollout", "expires_at"),
)

APPEND_ONLY = (events, artifacts)


def append_only_statements(dialect: str) -> list[str]:
    refusal = "'the ledger is append-only'"
    if dialect == "sqlite":
        return [
            f"CREATE TRIGGER {table.name}_no_{action.lower()} BEFORE {action} ON {table.name} "
            f"BEGIN SELECT RAISE(ABORT, {refusal}); END"
            for table in APPEND_ONLY
            for action in ("UPDATE", "DELETE")
        ]
    return [
        "CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN RAISE EXCEPTION {refusal}; END $$",
        *(
            f"CREATE TRIGGER {table.name}_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table.name} "
            "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
            for table in APPEND_ONLY
        ),
    ]


@contextlib.contextmanager
def allowing_removal(connection: Connection) -> Iterator[None]:
    """Of artifacts, inside one transaction: no other ever sees them unguarded."""
    if connection.dialect.name == "sqlite":
        lift = "DROP TRIGGER artifacts_no_delete"
        (restore,) = (each for each in append_only_statements("sqlite") if "artifacts_no_delete" in each)
    else:
        lift, restore = (
            f"ALTER TABLE artifacts {verb} TRIGGER artifacts_append_only" for verb in ("DISABLE", "ENABLE")
        )
    connection.exec_driver_sql(lift)
    yield
    connection.exec_driver_sql(restore)
