"""The flags that describe a benchmark."""

from typing import Annotated

import typer

_PANEL = "Benchmark"


def _option(flag: str, metavar: str, meaning: str) -> object:
    return typer.Option(flag, metavar=metavar, help=meaning, rich_help_panel=_PANEL)


BenchOption = Annotated[list[str] | None, _option("--bench", "CMD", "A workload to measure. Repeatable.")]
MetricOption = Annotated[
    str | None,
    _option(
        "--metric",
        "NAME",
        "wall, cpu, memory, or a printed METRIC; add `:higher` if more is better. "
        "By default a printed one, or else wall.",
    ),
]
MinEffectOption = Annotated[float, _option("--min-effect", "SHARE", "The smallest gain worth having.")]
GuardrailOption = Annotated[
    list[str] | None,
    _option("--guardrail", "NAME=5%", "A metric that may get only so much worse. Repeatable."),
]
BuildOption = Annotated[
    list[str] | None, _option("--build", "CMD", "Run once for each side, untimed. Repeatable.")
]
WarmupOption = Annotated[int, _option("--warmup", "N", "Runs of each side that do not count.")]
BenchSecondsOption = Annotated[
    float, _option("--bench-seconds", "SECONDS", "The time budget of one measurement.")
]
RequireOption = Annotated[str, _option("--bench-require", "WHAT", "What passes: faster, or no-slower.")]
