"""What runs of every sort have in common: a status, a heading, and a place in the list."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tiltyard.ledger.run_index import RunRow
from tiltyard.records.words import headline
from tiltyard.render import description as d
from tiltyard.runs.spending import resume_with_money
from tiltyard.runs.standing import OVERTURNED, RunStanding
from tiltyard.runs.state import Run

_UNDECIDED = {
    "queued": "It waits for its turn.",
    "running": "There is no decision yet.",
    "interrupted": "No process is working on this run.",
}


def reason_for(status: str, reason: str) -> d.Text:
    if status in OVERTURNED:
        return d.prose(f"It had been admitted: {reason}")
    return d.prose(_UNDECIDED.get(status, reason))


def resume_command(run_id: str, status: str, reason: str) -> str | None:
    """For a run with no questions of its own, which asks only for money. None if it is over."""
    commands = {
        "queued": f"tiltyard watch {run_id}",
        "running": f"tiltyard watch {run_id}",
        "interrupted": f"tiltyard resume {run_id}",
        "ask": resume_with_money(run_id, reason),
        "rerun": f"tiltyard resume {run_id} --retry",
    }
    return commands.get(status)


def marks(standing: RunStanding) -> d.Text:
    """What people have done, beyond what its status says."""
    review = standing.review if standing.review != standing.status else None
    return d.joined([d.Mark("applied") if standing.is_applied else None, d.Mark(review) if review else None])


def feedback_form(run: Run, standing: RunStanding) -> d.Block:
    if not (name := standing.taken_attempt_id) or not run.ruling:
        return None
    subject = f"{run.attempt(name).worker} ({name})"
    return d.Form(
        "feedback", {"run_id": run.run_id, "seen": run.as_seen, "subject": subject, "review": standing.review}
    )


def cancel_form(run: Run, attempt_id: str = "") -> d.Form:
    return d.Form("cancel", {"run_id": run.run_id, "seen": run.as_seen, "attempt_id": attempt_id})


def under_heading(row: RunRow, standing: RunStanding, description: d.Description) -> d.Description:
    """With what says which run it is."""
    about: list[d.Text] = [
        (d.tag(row.kind), f" Run {row.run_id}"),
        d.Moment(row.started_at),
        d.Link(f"Part of {row.parent_id}", d.path("runs", row.parent_id)) if row.parent_id else None,
        marks(standing),
    ]
    return replace(
        description,
        title=headline(description.title),
        label=description.label or f"Run {row.run_id} ({row.kind})",
        about=d.joined(about, " · "),
        is_changing=row.decision is None,
    )


def run_grid(
    rows: Sequence[RunRow], standings: Sequence[RunStanding], more: Mapping[str, Sequence[d.Text]]
) -> d.Grid:
    """`more` holds further columns, by their headers."""
    cells = [
        (
            d.instead(row.run_id),
            (
                d.instead(headline(row.title, 60)),
                d.extra(d.Link(headline(row.title) or "(no title)", d.path("runs", row.run_id))),
                d.extra(d.below(row.run_id)),
            ),
            d.joined([d.Mark(standing.status), marks(standing)]),
            d.Link((d.instead(row.kind), d.extra(d.tag(row.kind))), d.path(kind=row.kind)),
            *others,
            d.soft(d.Moment(row.started_at)),
        )
        for row, standing, *others in zip(rows, standings, *more.values(), strict=True)
    ]
    return d.Grid(("run", "task", "decision", "kind", *more, "started"), cells)


def describe_runs(
    rows: Sequence[RunRow], standings: Sequence[RunStanding], following: str | None
) -> d.Description:
    """`following` is the last of them, if there are older ones."""
    if not rows:
        return d.Description("Runs", ["There are no runs."], next_command='tiltyard run "TASK"')
    return d.Description(
        "Runs",
        [run_grid(rows, standings, {})],
        next_command=f"tiltyard runs --before {following}"
        if following
        else f"tiltyard show {rows[0].run_id}",
    )
