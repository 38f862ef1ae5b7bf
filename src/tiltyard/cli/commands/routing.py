"""Commands that show and teach the router: `route`, `policy`, `costs` and `feedback`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from tiltyard.cli import options as flags
from tiltyard.cli.output import ROUTE_PANEL, JsonOption, LedgerOption, print_json, say, say_next
from tiltyard.errors import UsageError

app = typer.Typer()


@app.command(rich_help_panel=ROUTE_PANEL)
def route(
    task: Annotated[str, typer.Argument(help="What is wanted.")],
    workers: flags.WorkerOption = None,
    kind: flags.KindOption = None,
    needs: flags.NeedsOption = None,
    risk: flags.RiskOption = None,
    pin: flags.PinOption = None,
    exclude: flags.ExcludeOption = None,
    deadline: flags.DeadlineOption = None,
    worth: flags.WorthOption = None,
    wrong_cost: flags.WrongCostOption = None,
    require: flags.RequireOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain who would get a task, in what order, and why. Spends nothing."""
    from tiltyard.cli.views.routing import show_route
    from tiltyard.config.project import Project
    from tiltyard.ledger.store import Ledger
    from tiltyard.runs.learning.preview import preview_route
    from tiltyard.runs.planning.options import RunOptions

    options = RunOptions(
        workers=workers or (),
        kind=kind,
        risk=risk,
        deadline=deadline,
        worth=worth,
        wrong_cost=wrong_cost,
        require=require,
        needs=needs or (),
        pin=pin or (),
        exclude=exclude or (),
    )
    project = Project.find()
    with Ledger.of(project, ledger) as opened:
        preview = preview_route(task, project, opened, options)
    print_json(preview.model_dump(mode="json")) if as_json else show_route(task, preview)


@app.command(rich_help_panel=ROUTE_PANEL)
def policy(
    workers: flags.WorkerOption = None,
    worth: flags.WorthOption = None,
    wrong_cost: flags.WrongCostOption = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write it, as JSON.")] = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the route that each kind of task has settled on, and where the router is still unsure."""
    from tiltyard.cli.views.routing import show_policy
    from tiltyard.config.project import Project
    from tiltyard.ledger.store import Ledger
    from tiltyard.runs.learning.preview import current_policy
    from tiltyard.runs.planning.options import RunOptions
    from tiltyard.tables.writer import write_file

    project = Project.find()
    with Ledger.of(project, ledger) as opened:
        found = current_policy(
            project, opened, RunOptions(workers=workers or (), worth=worth, wrong_cost=wrong_cost)
        )
    if output:
        write_file(output, found.model_dump_json(indent=2) + "\n")
    print_json(found.model_dump(mode="json")) if as_json else show_policy(found)


@app.command(rich_help_panel=ROUTE_PANEL)
def costs(
    by: Annotated[
        Literal["worker", "kind", "repo", "person", "day", "week", "month"],
        typer.Option(help="One row for each."),
    ] = "worker",
    since: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="From this day, by UTC.")
    ] = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what was spent, judging and exploration included, and what each sort of result cost."""
    from tiltyard.cli.views.costs import show_costs
    from tiltyard.config.project import Project
    from tiltyard.ledger.store import Ledger
    from tiltyard.runs.learning.costs import tally_costs
    from tiltyard.runs.learning.reverts import notice_reverts

    project = Project.find()
    with Ledger.of(project, ledger) as opened:
        notice_reverts(opened, project.root)
        tallied = tally_costs(opened, by, since=since.replace(tzinfo=UTC).timestamp() if since else 0.0)
    print_json(tallied.model_dump(mode="json")) if as_json else show_costs(tallied)


@app.command(rich_help_panel=ROUTE_PANEL)
def feedback(
    run: flags.RunArgument,
    accept: Annotated[bool, typer.Option("--accept", help="The work was right.")] = False,
    corrected: Annotated[
        bool, typer.Option("--corrected", help="You kept it, but had to correct it.")
    ] = False,
    reject: Annotated[bool, typer.Option("--reject", help="It passed the gates, and was wrong.")] = False,
    minutes: Annotated[float | None, typer.Option(help="How long your review took.")] = None,
    question_helped: Annotated[
        bool | None, typer.Option("--question-helped/--question-did-not-help", help="Of a worker's question.")
    ] = None,
    kind: Annotated[str | None, typer.Option(help="Correct the run's kind.")] = None,
    attempt: flags.AttemptOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tell the router what you made of a run. A bare `apply` is only a hint that it was right."""
    from tiltyard.cli.sessions import named_run
    from tiltyard.runs.entries import Review
    from tiltyard.runs.learning.feedback import give_feedback
    from tiltyard.runs.session import current_person

    if reject and (accept or corrected):
        raise UsageError("usage", "The work cannot be both kept and rejected.", "Give one of the two.")
    review: Review | None = (
        "rejected" if reject else "corrected" if corrected else "accepted" if accept else None
    )
    with named_run(run, ledger) as named:
        taught = give_feedback(
            named.ledger,
            named.row.run_id,
            person=current_person(named.project.root),
            review=review,
            minutes=minutes,
            question_helped=question_helped,
            kind=kind,
            attempt=attempt,
        )
    if as_json:
        given = {"review": review, "minutes": minutes, "question_helped": question_helped}
        print_json({"run_id": taught.run_id, "kind": taught.kind, **given})
    else:
        say(f"Recorded for {taught.run_id} ({taught.kind}).")
        say_next("tiltyard policy")
