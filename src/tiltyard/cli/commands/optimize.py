"""`tiltyard optimize`: rounds of attempts at a speed-up, of which only the real ones are kept."""

from typing import Annotated

import typer

from tiltyard.cli import bench_options as bench
from tiltyard.cli import options as flags
from tiltyard.cli.output import MEASURE_PANEL, JsonOption, LedgerOption, TrustOption, finish

app = typer.Typer()


def _loop_option(flag: str, metavar: str, meaning: str) -> object:
    return typer.Option(flag, metavar=metavar, help=meaning, rich_help_panel="Loop")


@app.command(rich_help_panel=MEASURE_PANEL)
def optimize(
    goal: Annotated[str, typer.Argument(help="What should get faster, or smaller.")],
    commands: bench.BenchOption = None,
    workers: flags.WorkerOption = None,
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
    metric: bench.MetricOption = None,
    min_effect: bench.MinEffectOption = 0.02,
    guardrails: bench.GuardrailOption = None,
    build: bench.BuildOption = None,
    warmup: bench.WarmupOption = 1,
    seconds: bench.BenchSecondsOption = 600,
    budget: flags.BudgetOption = None,
    timeout: flags.TimeoutOption = None,
    concurrency: flags.ConcurrencyOption = None,
    gates: flags.GateOption = None,
    hidden_gates: flags.HiddenGateOption = None,
    hidden_files: flags.HiddenFilesOption = None,
    setup: flags.SetupOption = None,
    copies: flags.CopyOption = None,
    protect: flags.ProtectOption = None,
    allow: flags.AllowOption = None,
    known_failures: flags.KnownFailureOption = None,
    no_sandbox: flags.NoSandboxOption = False,
    executor: flags.ExecutorOption = None,
    ledger: LedgerOption = None,
    trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Have workers make a benchmark faster, and keep only what the referee can measure."""
    from tiltyard.cli.modes.optimize import print_optimization, start
    from tiltyard.config.project import Project
    from tiltyard.measuring.terms import BenchOptions
    from tiltyard.optimize.planning import CampaignOptions, plan_optimization
    from tiltyard.runs.options import RunOptions

    options = RunOptions(
        workers=workers or (),
        attempts=attempts,
        budget=budget,
        timeout=timeout,
        concurrency=concurrency,
        gates=gates or (),
        hidden_gates=hidden_gates or (),
        hidden_files=hidden_files,
        setup=setup or (),
        copies=copies or (),
        protect=protect or (),
        allow=allow or (),
        known_failures=known_failures or (),
        sandbox=not no_sandbox,
        executor=executor,
        trust=trust,
    )
    wanted = CampaignOptions(
        bench=BenchOptions(
            commands=commands or (),
            metric=metric,
            min_effect=min_effect,
            guardrails=guardrails or (),
            build=build or (),
            warmup=warmup,
            seconds=seconds,
        ),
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
