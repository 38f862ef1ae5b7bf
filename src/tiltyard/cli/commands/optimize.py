"""`tiltyard optimize`: rounds of attempts at a speed-up, of which only the real ones are kept."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from tiltyard.cli import options as flags
from tiltyard.cli.flag_groups import attempt_flags, bench_flags, with_flags
from tiltyard.cli.output import MEASURE_PANEL, JsonOption, LedgerOption, finish

if TYPE_CHECKING:
    from tiltyard.measuring.terms import BenchOptions
    from tiltyard.runs.planning.options import RunOptions

app = typer.Typer()


def _loop_option(flag: str, metavar: str, meaning: str) -> object:
    return typer.Option(flag, metavar=metavar, help=meaning, rich_help_panel="Loop")


@app.command(rich_help_panel=MEASURE_PANEL)
@with_flags(options=attempt_flags, terms=bench_flags)
def optimize(
    goal: Annotated[str, typer.Argument(help="What should get faster, or smaller.")],
    options: "RunOptions",
    terms: "BenchOptions",
    strategy: Annotated[
        str, _loop_option("--strategy", "NAME", "assigned, solo or market; `a,b` compares them.")
    ] = "assigned",
    ideas: Annotated[
        flags.Many, _loop_option("--idea", "TEXT", "An idea for one attempt. Repeatable.")
    ] = None,
    planner: Annotated[str | None, _loop_option("--planner", "WORKER", "Who proposes ideas.")] = None,
    profile: Annotated[
        str | None, _loop_option("--profile", "CMD", "A command that prints a profile.")
    ] = None,
    attempts: Annotated[
        int | None, _loop_option("--attempts", "N", "In a round; at least one a worker.")
    ] = None,
    rounds: Annotated[int, _loop_option("--rounds", "N", "Stop after this many.")] = 3,
    patience: Annotated[
        int, _loop_option("--patience", "N", "Stop after this many rounds with no gain.")
    ] = 2,
    time: Annotated[
        float | None, _loop_option("--time", "SECONDS", "Start no round after this long.")
    ] = None,
    pivot_overlap: Annotated[
        float | None, _loop_option("--pivot-overlap", "SHARE", "In a market, order a pivot at this overlap.")
    ] = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Have workers make a benchmark faster, and keep only what the referee can measure."""
    from tiltyard.cli.modes.optimize import print_optimization, start
    from tiltyard.config.project import Project
    from tiltyard.optimize.planning import CampaignOptions, plan_optimization

    options = replace(options, attempts=attempts)
    wanted = CampaignOptions(
        bench=terms,
        strategies=[strategy],
        ideas=ideas or (),
        planner=planner,
        profile=profile,
        rounds=rounds,
        patience=patience,
        seconds=time,
        pivot_overlap=pivot_overlap,
    )
    project = Project.find()
    run = start(*plan_optimization(goal, project, options, wanted), project, ledger)
    print_optimization(run, as_json)
    finish(run.exit_code)
