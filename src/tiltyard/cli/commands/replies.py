"""Commands that carry a run on: `resume`, `answer`, `revise` and `recheck`."""

from functools import partial
from typing import Annotated

import typer

from tiltyard.cli import options as flags
from tiltyard.cli.output import RUN_PANEL, JsonOption, LedgerOption

app = typer.Typer()


@app.command(rich_help_panel=RUN_PANEL)
def resume(
    run: flags.RunArgument,
    budget: flags.BudgetOption = None,
    retry: Annotated[bool, typer.Option("--retry", help="Try the invalid attempts again.")] = False,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Carry on an interrupted run. No finished attempt or paid call is repeated."""
    from tiltyard.cli.sessions import named_run

    with named_run(run, ledger) as named:
        if budget is not None:
            named.warn_of_what_escapes(budget)
        named.mode().resume(named, as_json, budget=budget, retry=retry)


@app.command(rich_help_panel=RUN_PANEL)
def answer(
    run: flags.RunArgument,
    text: Annotated[str, typer.Argument(help="Your answer; `yes` or `no` where approval is asked for.")],
    attempt: flags.AttemptOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a run's question, and let it go on."""
    from tiltyard.cli.sessions import conclude, named_run
    from tiltyard.runs import replies

    with named_run(run, ledger) as named:
        conclude(named.drive(partial(replies.answer, text=text, attempt=attempt)), named.ledger, as_json)


@app.command(rich_help_panel=RUN_PANEL)
def revise(
    run: flags.RunArgument,
    text: Annotated[str, typer.Argument(help="What should change.")],
    attempt: flags.AttemptOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask the winner for a change to its patch. The result faces the referee again."""
    from tiltyard.cli.sessions import conclude, named_run
    from tiltyard.runs import replies

    with named_run(run, ledger) as named:
        conclude(named.drive(partial(replies.revise, text=text, attempt=attempt)), named.ledger, as_json)


@app.command(rich_help_panel=RUN_PANEL)
def recheck(
    run: flags.RunArgument,
    allow: flags.AllowOption = None,
    known_failures: flags.KnownFailureOption = None,
    require: flags.RequireOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test a run's stored patches again, under amended rules. No worker runs."""
    from tiltyard.cli.sessions import conclude, named_run
    from tiltyard.runs import rechecking

    with named_run(run, ledger) as named:
        step = partial(
            rechecking.recheck, allow=allow or (), known_failures=known_failures or (), require=require
        )
        conclude(named.drive(step), named.ledger, as_json)
