"""Bringing a ledger to this version's schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from tiltyard.errors import UsageError
from tiltyard.ledger import schema
from tiltyard.ledger.database import Database
from tiltyard.ledger.events import damaged


def make_current(database: Database) -> None:
    """Create or upgrade the ledger. One from a newer version is refused before anything is written."""
    revision = database.read(_revision)
    if revision == schema.REVISION:
        return
    if revision is not None and not (revision.isdecimal() and int(revision)):
        raise damaged(f"its schema is given as {revision!r}")
    if revision is not None and revision > schema.REVISION:
        raise UsageError(
            "ledger_too_new",
            f"The ledger {database.name} has schema {revision}, and this Tiltyard knows {schema.REVISION}.",
            "Upgrade Tiltyard. The ledger was not changed.",
        )
    if database.is_sqlite:
        database.read(lambda connection: connection.exec_driver_sql("PRAGMA journal_mode = WAL").all())
    database.write(_create_or_upgrade)


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _create_or_upgrade(connection: Connection) -> None:
    """A new ledger skips Alembic, which is slow to import. A test holds the two routes to one result."""
    revision = _revision(connection)
    if revision is None:
        schema.metadata.create_all(connection, checkfirst=False)
        for statement in schema.append_only_statements(connection.dialect.name):
            connection.exec_driver_sql(statement)
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
        connection.execute(text("INSERT INTO alembic_version VALUES (:newest)"), {"newest": schema.REVISION})
    elif revision != schema.REVISION:
        upgrade(connection)
