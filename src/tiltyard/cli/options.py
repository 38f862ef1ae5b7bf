"""The flags that the commands which run workers have in common."""

from typing import Annotated

import typer

_REFEREE = "Referee"


def _repeatable(flag: str, metavar: str, meaning: str, panel: str | None = _REFEREE) -> object:
    return typer.Option(flag, metavar=metavar, help=f"{meaning} Repeatable.", rich_help_panel=panel)


Many = list[str] | None

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, the start of one, or `last`.")]
AttemptOption = Annotated[
    str | None,
    typer.Option("--attempt", metavar="ID", help="An attempt's id or worker, in place of the winner."),
]
WorkerOption = Annotated[
    Many, _repeatable("--worker", "NAME=SPEC", "A worker, or a configured one's name.", None)
]
GateOption = Annotated[Many, _repeatable("--gate", "CMD", "A command that must pass.")]
HiddenGateOption = Annotated[Many, _repeatable("--hidden-gate", "CMD", "A gate that workers are not shown.")]
HiddenFilesOption = Annotated[
    str | None,
    typer.Option(
        "--hidden-files",
        metavar="DIR",
        help="Files laid over the checkout for hidden gates.",
        rich_help_panel=_REFEREE,
    ),
]
SetupOption = Annotated[Many, _repeatable("--setup", "CMD", "A command that prepares each checkout.")]
CopyOption = Annotated[Many, _repeatable("--copy", "PATH", "An ignored file or folder to copy in.")]
ProtectOption = Annotated[Many, _repeatable("--protect", "GLOB", "Touching these paths disqualifies.")]
AllowOption = Annotated[Many, _repeatable("--allow", "GLOB", "Tests and test settings that may be edited.")]
KnownFailureOption = Annotated[Many, _repeatable("--known-failure", "TEST", "A test that may go on failing.")]
RequireOption = Annotated[
    str | None,
    typer.Option(
        "--require",
        metavar="LEVEL",
        help="The least proof that admits: verified, corroborated, self_tested, judged (default), none.",
        rich_help_panel=_REFEREE,
    ),
]
WithScratchOption = Annotated[
    bool, typer.Option("--with-scratch", help="Include the scratch files that were left out of the patch.")
]
NoSandboxOption = Annotated[
    bool,
    typer.Option("--no-sandbox", help="Run workers, gates and judges unconfined.", rich_help_panel=_REFEREE),
]
BudgetOption = Annotated[
    float | None, typer.Option("--budget", metavar="USD", help="Start nothing new past this.")
]
TimeoutOption = Annotated[
    float | None,
    typer.Option("--timeout", metavar="SECONDS", help="For each attempt; running past it fails."),
]
ConcurrencyOption = Annotated[
    int | None, typer.Option("--concurrency", metavar="N", min=1, help="Attempts at a time.")
]
ExecutorOption = Annotated[
    str | None,
    typer.Option("--executor", metavar="ADDRESS", help="Run on a Ray cluster, as in ray://HOST:10001."),
]

_JUDGE = "Judge"

RubricOption = Annotated[
    str | None,
    typer.Option(
        "--rubric", metavar="FILE", help="Criteria, as Markdown, JSON or YAML.", rich_help_panel=_JUDGE
    ),
]
SelectorOption = Annotated[
    str | None,
    typer.Option(
        "--selector",
        metavar="NAME",
        help="adaptive (the default), pivot, knockout or round-robin.",
        rich_help_panel=_JUDGE,
    ),
]
MaxJudgeCallsOption = Annotated[
    int | None,
    typer.Option(
        "--max-judge-calls",
        "--max-calls",
        metavar="N",
        min=1,
        help="A cap that counts re-asks too.",
        rich_help_panel=_JUDGE,
    ),
]
JudgeConcurrencyOption = Annotated[
    int | None,
    typer.Option(
        "--judge-concurrency",
        metavar="N",
        min=1,
        max=64,
        help="Judge calls at a time: sooner, for a few more calls.",
        rich_help_panel=_JUDGE,
    ),
]

_ROUTING = "Routing"
KindOption = Annotated[
    str | None, typer.Option("--kind", help="The kind of task, such as `bugfix`.", rich_help_panel=_ROUTING)
]
NeedsOption = Annotated[
    Many, _repeatable("--needs", "NAME", "A capability that workers must have.", _ROUTING)
]
PinOption = Annotated[Many, _repeatable("--pin", "NAME", "Use only this worker.", _ROUTING)]
ExcludeOption = Annotated[Many, _repeatable("--exclude", "NAME", "Do not use this worker.", _ROUTING)]
RiskOption = Annotated[
    str | None, typer.Option("--risk", metavar="LEVEL", help="low, normal or high.", rich_help_panel=_ROUTING)
]
DeadlineOption = Annotated[
    float | None,
    typer.Option(
        "--deadline",
        metavar="SECONDS",
        help="Start no attempt that would end later.",
        rich_help_panel=_ROUTING,
    ),
]
WorthOption = Annotated[
    float | None,
    typer.Option("--worth", metavar="USD", help="What an accepted task is worth.", rich_help_panel=_ROUTING),
]
WrongCostOption = Annotated[
    float | None,
    typer.Option(
        "--wrong-cost",
        metavar="USD",
        help="What admitting a wrong patch costs. Default: the worth.",
        rich_help_panel=_ROUTING,
    ),
]
