"""`tiltyard demo route`: the router learns, follows a change, and takes on a vetted newcomer."""

from typing import TYPE_CHECKING

import typer

from tiltyard.cli.output import JsonOption, print_json, progress, say, say_next, say_report

if TYPE_CHECKING:
    from tiltyard.demos.closed_loop import Act

app = typer.Typer()


@app.command()
def route(as_json: JsonOption = False) -> None:
    """A stream of tasks settles on cheap routes, one worker declines, and a newcomer earns its traffic."""
    import asyncio

    from tiltyard.cli.views.reports import write_routing_report
    from tiltyard.demos.closed_loop import ClosedLoop
    from tiltyard.demos.playground import new_playground
    from tiltyard.ledger.store import Ledger

    acts: list[Act] = []
    loop = ClosedLoop(new_playground(), acts.append if as_json else _show_act)
    root = loop.shop.project.root
    progress(f"Every task is a real run in {root}. The workers are small programs, not models,", "")
    progress("and their prices are invented. `a+b` is a tournament, and `a > b` an escalation.", "")
    asyncio.run(loop.play())
    with Ledger.of(loop.shop.project) as ledger:
        report = write_routing_report(loop.shop.project, ledger, root.with_name("report.html"))
    if as_json:
        print_json(
            {"acts": [act.model_dump(mode="json") for act in acts], "repo": str(root), "report": str(report)}
        )
    else:
        say_next(f"cd {root} && tiltyard policy")
        say_report(report)


def _show_act(act: "Act") -> None:
    import itertools

    from tiltyard.records.usage import Spend

    say(f"\n{act.title}", "bold")
    for kind in dict.fromkeys(outcome.kind for outcome in act.outcomes):
        routes = (" > ".join(map("+".join, each.waves)) for each in act.outcomes if each.kind == kind)
        stretches = (f"{name} (x{len(list(group))})" for name, group in itertools.groupby(routes))
        say(f"  {kind:8} {', '.join(stretches)}")
    if act.outcomes:
        admitted = sum(outcome.winner is not None for outcome in act.outcomes)
        spent = Spend.of_costs(outcome.cost_usd for outcome in act.outcomes)
        say(f"  {admitted} of {len(act.outcomes)} admitted, for {spent}.")
    if act.verdict:
        say(f"  `compare` against the strong worker: {act.verdict}.")
    say(
        "  First choice now: " + ", ".join(f"{kind} -> {name}" for kind, name in act.first_choice.items()),
        "green",
    )
