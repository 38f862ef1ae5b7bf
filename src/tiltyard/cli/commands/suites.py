"""Commands that start the router warm: `mine` and `batch`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiltyard.cli import options as flags
from tiltyard.cli.flag_groups import attempt_flags, with_flags
from tiltyard.cli.output import ROUTE_PANEL, JsonOption, LedgerOption, TrustOption, warn

if TYPE_CHECKING:
    from tiltyard.runs.planning.options import RunOptions

app = typer.Typer()


@app.command(rich_help_panel=ROUTE_PANEL)
def mine(
    revisions: Annotated[str, typer.Argument(help="A revision or a range, such as v1.0..main.")] = "HEAD",
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="JSON Lines. Default: tasks.jsonl in the state folder."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="Stop at this many tasks.")] = 20,
    commits: Annotated[int, typer.Option(min=1, help="Look at no more than this many commits.")] = 500,
    restate: Annotated[
        str | None, typer.Option(metavar="SPEC", help="A worker that restates each message as a request.")
    ] = None,
    budget: flags.BudgetOption = None,
    gates: flags.GateOption = None,
    setup: flags.SetupOption = None,
    copies: flags.CopyOption = None,
    no_sandbox: flags.NoSandboxOption = False,
    ledger: LedgerOption = None,
    trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Turn commits whose tests fail before them and pass after into tasks for `batch`."""
    import asyncio

    from tiltyard.cli.views.mining import MiningLog
    from tiltyard.config.project import Project
    from tiltyard.ledger.store import Ledger
    from tiltyard.runs.planning.options import RunOptions
    from tiltyard.suites.harvest import Search, harvest
    from tiltyard.workspace.snapshot import is_shallow_clone

    options = RunOptions(
        gates=gates or (),
        setup=setup or (),
        copies=copies or (),
        sandbox=not no_sandbox,
        budget=budget,
        trust=trust,
    )
    project = Project.find()
    with Ledger.of(project, ledger) as opened:
        log = MiningLog(output or project.open_state() / "tasks.jsonl")
        asyncio.run(
            harvest(project, opened, options, Search(revisions, commits, limit, restate), log.add, warn)
        )
    log.conclude(as_json, is_shallow=is_shallow_clone(project))


@app.command(rich_help_panel=ROUTE_PANEL)
@with_flags(options=attempt_flags)
def batch(
    file: Annotated[Path, typer.Argument(help="Tasks, as JSON Lines, CSV or YAML.")],
    options: "RunOptions",
    every_worker: Annotated[
        bool, typer.Option("--every-worker", "--tournament", help="Give each task to every worker.")
    ] = False,
    kind: flags.KindOption = None,
    worth: flags.WorthOption = None,
    wrong_cost: flags.WrongCostOption = None,
    require: flags.RequireOption = None,
    text: Annotated[bool, typer.Option("--text", help="The tasks end in answers, not patches.")] = False,
    judge: Annotated[
        str | None, typer.Option(metavar="SPEC", help="Who ranks the attempts that pass.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after the price estimate.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask after the estimate.")] = False,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a file of tasks, and see which worker is best on this repository and at what price."""
    from tiltyard.cli.modes.batch import start

    options = replace(
        options,
        tournament=every_worker,
        kind=kind,
        worth=worth,
        wrong_cost=wrong_cost,
        require=require,
        text=text,
        judge=judge,
    )
    start(file, options, ledger, as_json=as_json, dry_run=dry_run, confirm=not yes)
