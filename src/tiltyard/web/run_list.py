"""The list of runs, filtered and paged by position, so that any page costs what the first does."""

import re
from dataclasses import dataclass
from typing import get_args

from sqlalchemy import ColumnElement, Connection, Text, func, select, type_coerce
from starlette.responses import Response

from tiltyard.ledger.projections import TITLE_CHARACTERS
from tiltyard.ledger.run_index import RunRow, list_runs
from tiltyard.ledger.schema import attempts, events, runs
from tiltyard.ledger.spending import spend_by_run
from tiltyard.ledger.store import Ledger
from tiltyard.records.runs import Ending
from tiltyard.records.usage import Spend
from tiltyard.records.words import utc, visible
from tiltyard.render import description as d
from tiltyard.report.runs import run_grid
from tiltyard.runs.standing import CONTESTED_MODES, OVERTURNED, RunStanding, standings
from tiltyard.tables.writer import csv_text
from tiltyard.web.site import Fields
from tiltyard.web.source import LedgerSource

PAGE_SIZE = 50
MOST_EXPORTED = 10_000
_FILTERS = ("q", "decision", "kind", "worker")
_LONGEST_FILTER, _MOST_WORDS = 200, 8


@dataclass(frozen=True)
class ListedRun:
    row: RunRow
    standing: RunStanding
    winner: str | None
    """Whose attempt was taken."""
    spend: Spend


def show(source: LedgerSource, fields: Fields) -> d.Description:
    filters, before = _filters(fields), fields.get("before")
    rows = list_runs(source.ledger, *_conditions(filters), limit=PAGE_SIZE + 1, before=before)
    form = d.Form(
        "run_filters",
        {"filters": filters, "decisions": (*get_args(Ending), *OVERTURNED, "finished", "unfinished")},
    )
    blocks: d.Blocks
    if rows:
        shown = rows[:PAGE_SIZE]
        links = [
            d.Link("Newest", d.path(**filters)) if before else None,
            d.Link("Older", d.path(**filters, before=shown[-1].run_id)) if len(rows) > PAGE_SIZE else None,
            d.Link("Export as CSV", d.path("runs.csv", **filters)),
        ]
        blocks = [form, _grid(with_outcomes(source.ledger, shown)), d.Links(links)]
    elif filters or before:
        blocks = [
            form,
            d.Notice("No run matches", "Try fewer filters. A kind or worker must be spelt in full."),
        ]
    else:
        advice = 'Start one with `tiltyard run "fix the failing test"`, and it appears here as it goes.'
        blocks = [d.Notice("No runs yet", d.prose(advice))]
    return d.Description("Runs", blocks, is_changing=not before)


def _grid(listed: list[ListedRun]) -> d.Grid:
    more = {
        "winner": [run.winner for run in listed],
        "cost": [None if run.row.mode == "batch" else run.spend.amount for run in listed],
    }
    return run_grid([run.row for run in listed], [run.standing for run in listed], more)


def export(source: LedgerSource, fields: Fields) -> Response:
    rows = list_runs(source.ledger, *_conditions(_filters(fields)), limit=MOST_EXPORTED)
    headers = ("run_id", "started", "kind", "decision", "review", "winner", "cost_usd", "task", "state")
    disposition = {"Content-Disposition": 'attachment; filename="runs.csv"'}
    text = csv_text(headers, map(_cells, with_outcomes(source.ledger, rows)))
    return Response(text, media_type="text/csv", headers=disposition)


def with_outcomes(ledger: Ledger, rows: list[RunRow]) -> list[ListedRun]:
    ids = [row.run_id for row in rows]
    now = standings(ledger, rows)

    def read(connection: Connection) -> list[ListedRun]:
        made = select(attempts.c.run_id, attempts.c.attempt_id, attempts.c.worker)
        workers = {
            (row[0], row[1]): row[2] for row in connection.execute(made.where(attempts.c.run_id.in_(ids)))
        }
        costs = spend_by_run(connection, ids)
        return [
            ListedRun(row, each, workers.get((row.run_id, each.taken_attempt_id)), costs[row.run_id])
            for row, each in zip(rows, now, strict=True)
        ]

    return ledger.database.read(read)


def _cells(run: ListedRun) -> tuple[object, ...]:
    row, standing = run.row, run.standing
    decision = "finished" if standing.status == "finished" else row.decision
    review = standing.review or ("accepted" if standing.is_applied else None)
    outcome = (decision, review, run.winner, run.spend.usd if row.mode != "batch" else None)
    return row.run_id, utc(row.started_at), row.kind, *outcome, visible(row.title), standing.status


def _filters(fields: Fields) -> dict[str, str]:
    return {name: text for name in _FILTERS if (text := fields.get(name, "").strip()[:_LONGEST_FILTER])}


def _conditions(filters: dict[str, str]) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    conditions += map(_mentions, filters.get("q", "").split()[:_MOST_WORDS])
    if decision := filters.get("decision"):
        conditions.append(_stands_at(decision))
    if kind := filters.get("kind"):
        conditions.append(runs.c.kind == kind)
    if worker := filters.get("worker"):
        tried = select(attempts.c.run_id).where(
            attempts.c.run_id == runs.c.run_id, attempts.c.worker == worker
        )
        conditions.append(tried.exists())
    return conditions


def _mentions(word: str) -> ColumnElement[bool]:
    """In any letter case, or as the start of its id. Only a task that its title cuts short is read whole."""

    def holds(text: ColumnElement[str]) -> ColumnElement[bool]:
        if word.isascii():
            return text.icontains(word, autoescape=True)
        # Neither database knows the cases of other letters for certain.
        either = (f"(?:{re.escape(each.lower())}|{re.escape(each.upper())})" for each in word)
        return text.regexp_match("".join(either))

    whole = select(events.c.seq).where(events.c.seq == runs.c.seq, holds(type_coerce(events.c.payload, Text)))
    is_cut = func.length(runs.c.title) >= TITLE_CHARACTERS
    return holds(runs.c.title) | runs.c.run_id.startswith(word, autoescape=True) | (is_cut & whole.exists())


def _stands_at(status: str) -> ColumnElement[bool]:
    is_contested, is_admitted = runs.c.mode.in_(CONTESTED_MODES), runs.c.decision == "admit"
    stands = runs.c.review.is_(None) | runs.c.review.not_in(OVERTURNED)
    return {
        "admit": is_admitted & is_contested & stands,
        "finished": is_admitted & ~is_contested,
        "unfinished": runs.c.decision.is_(None),
        **{name: runs.c.review == name for name in OVERTURNED},
    }.get(status, runs.c.decision == status)
