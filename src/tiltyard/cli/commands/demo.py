"""`tiltyard demo`: the main job, and a scenario for each of the other parts."""

import typer

from tiltyard.cli import demos
from tiltyard.cli.demos.race import race
from tiltyard.cli.discovery import apps_in
from tiltyard.cli.output import SETUP_PANEL, JsonOption

app = typer.Typer()
scenarios = typer.Typer()
for scenario in apps_in(demos):
    scenarios.registered_commands += scenario.registered_commands
app.add_typer(scenarios, name="demo", rich_help_panel=SETUP_PANEL)


@scenarios.callback(invoke_without_command=True)
def demo(context: typer.Context, as_json: JsonOption = False) -> None:
    """See Tiltyard work, with no key and no network. By default, a race to fix a real bug."""
    if context.invoked_subcommand is None:
        race(as_json)
