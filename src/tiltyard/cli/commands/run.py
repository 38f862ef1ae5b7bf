"""`tiltyard run`: the main job."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from tiltyard.cli import bench_options as bench
from tiltyard.cli import options as flags
from tiltyard.cli.flag_groups import attempt_flags, bench_flags, with_flags
from tiltyard.cli.output import RUN_PANEL, JsonOption, LedgerOption

if TYPE_CHECKING:
    from tiltyard.measuring.terms import BenchOptions
    from tiltyard.runs.planning.options import RunOptions

app = typer.Typer()


@app.command(rich_help_panel=RUN_PANEL)
@with_flags(options=attempt_flags, terms=bench_flags)
def run(
    task: Annotated[str, typer.Argument(help="What is wanted. `-` reads it from stdin.")],
    options: "RunOptions",
    terms: "BenchOptions",
    tournament: Annotated[bool, typer.Option("--tournament", help="Race every worker.")] = False,
    attempts: Annotated[
        int | None, typer.Option(metavar="N", help="Race this many attempts, with the workers in rotation.")
    ] = None,
    kind: flags.KindOption = None,
    needs: flags.NeedsOption = None,
    risk: flags.RiskOption = None,
    pin: flags.PinOption = None,
    exclude: flags.ExcludeOption = None,
    deadline: flags.DeadlineOption = None,
    worth: flags.WorthOption = None,
    wrong_cost: flags.WrongCostOption = None,
    require: flags.RequireOption = None,
    text: Annotated[bool, typer.Option("--text", help="The task ends in an answer, not a patch.")] = False,
    judge: Annotated[
        str | None, typer.Option(metavar="SPEC", help="Who ranks the attempts that pass.")
    ] = None,
    rubric: flags.RubricOption = None,
    selector: flags.SelectorOption = None,
    max_judge_calls: flags.MaxJudgeCallsOption = None,
    judge_concurrency: flags.JudgeConcurrencyOption = None,
    tests_first: Annotated[
        bool,
        typer.Option(
            "--tests-first", help="Have failing tests written, for you to approve, before any solution."
        ),
    ] = False,
    bench_require: bench.RequireOption = "faster",
    apply: Annotated[bool, typer.Option("--apply", help="Apply the winner to the checkout.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Run the gates on the base, and stop before any worker.")
    ] = False,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give a task to workers, and let the referee admit one result. Your checkout is not touched."""
    from tiltyard.cli.starting import start_run
    from tiltyard.config.project import Project
    from tiltyard.measuring.terms import BenchOptions
    from tiltyard.runs.planning.plan import plan_run

    options = replace(
        options,
        tournament=tournament,
        attempts=attempts,
        kind=kind,
        needs=needs or (),
        risk=risk,
        pin=pin or (),
        exclude=exclude or (),
        deadline=deadline,
        worth=worth,
        wrong_cost=wrong_cost,
        require=require,
        text=text,
        judge=judge,
        rubric=rubric,
        selector=selector,
        max_judge_calls=max_judge_calls,
        judge_concurrency=judge_concurrency,
        tests_first=tests_first,
        bench=terms if terms != BenchOptions() else None,
        bench_require=bench_require,
    )
    project = Project.find()
    plan = plan_run(sys.stdin.read() if task == "-" else task, project, options)
    start_run(plan, project, ledger, as_json=as_json, apply=apply, dry_run=dry_run)
