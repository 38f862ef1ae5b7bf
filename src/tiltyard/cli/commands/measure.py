"""`tiltyard measure`: is one command, or one git revision, really faster than another?"""

from typing import Annotated

import typer

from tiltyard.cli import bench_options as bench
from tiltyard.cli import options as flags
from tiltyard.cli.output import MEASURE_PANEL, JsonOption, TrustOption, finish, print_json, progress, say_next

app = typer.Typer()

_NEXT = {
    "improved": 'tiltyard optimize "make it faster still" --bench CMD',
    "inconclusive": "the same on a quieter host, or with --metric cpu or more --bench-seconds",
}


@app.command(rich_help_panel=MEASURE_PANEL)
def measure(
    baseline: Annotated[str, typer.Argument(help="A command; with --bench, a git revision.")],
    candidate: Annotated[str, typer.Argument(help="Likewise. As a revision, `.` is the working files.")],
    commands: bench.BenchOption = None,
    metric: bench.MetricOption = None,
    min_effect: bench.MinEffectOption = 0.02,
    guardrails: bench.GuardrailOption = None,
    build: bench.BuildOption = None,
    warmup: bench.WarmupOption = 1,
    seconds: bench.BenchSecondsOption = 600,
    seed: Annotated[int, typer.Option(help="For the order within each pair.")] = 0,
    setup: flags.SetupOption = None,
    copies: flags.CopyOption = None,
    protect: flags.ProtectOption = None,
    allow: flags.AllowOption = None,
    no_sandbox: flags.NoSandboxOption = False,
    executor: flags.ExecutorOption = None,
    trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compare two commands or two git revisions, in a way that a noisy host cannot fool."""
    import asyncio

    from tiltyard.cli.views.measurement import SpokenJournal, show_measurement
    from tiltyard.errors import UsageError
    from tiltyard.measuring.library import measure_subjects
    from tiltyard.measuring.terms import BenchOptions

    terms = BenchOptions(
        commands=commands or (),
        metric=metric,
        min_effect=min_effect,
        guardrails=guardrails or (),
        build=build or (),
        warmup=warmup,
        seconds=seconds,
    )
    if commands:
        from tiltyard.config.project import Project
        from tiltyard.optimize.revisions import measure_revisions
        from tiltyard.runs.options import RunOptions

        options = RunOptions(
            setup=setup or (),
            copies=copies or (),
            protect=protect or (),
            allow=allow or (),
            sandbox=not no_sandbox,
            executor=executor,
            trust=trust,
        )
        work = measure_revisions(
            Project.find(), (baseline, candidate), terms, options, SpokenJournal(), seed=seed
        )
    elif build or setup or copies or protect or allow or executor:
        fix = "To compare git revisions, say what to run in each with --bench CMD."
        raise UsageError(
            "no_benchmark", "Two commands run here as they are, with no checkouts to prepare.", fix
        )
    else:
        waiting = "Waiting for other work on this host to end."
        work = measure_subjects(baseline, candidate, terms, seed=seed, on_wait=lambda: progress(waiting))
    found = asyncio.run(work)
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        show_measurement(found)
        say_next(_NEXT.get(found.verdict, 'tiltyard optimize "make it faster" --bench CMD'))
    finish(found.exit_code)
