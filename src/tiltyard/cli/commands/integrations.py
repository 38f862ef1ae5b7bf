"""Commands for other programs: `mcp` for agents, `schema` for editors, `completion` for shells."""

from typing import Annotated, Literal

import typer

from tiltyard.cli.output import RUN_PANEL, SETUP_PANEL, JsonOption, LedgerOption, TrustOption, print_json
from tiltyard.errors import UsageError

app = typer.Typer()


@app.command(rich_help_panel=RUN_PANEL)
def mcp(trust: TrustOption = False, ledger: LedgerOption = None, as_json: JsonOption = False) -> None:
    """Let an agent route, run, rank and measure, with your workers and gates. Speaks MCP on stdio."""
    from importlib.util import find_spec

    if not find_spec("mcp"):
        fix = 'Install Tiltyard with its `mcp` extra: pip install ".[mcp]".'
        raise UsageError("missing_extra", "The MCP server needs the mcp package.", fix)
    from tiltyard.config.project import Project
    from tiltyard.ledger.store import Ledger
    from tiltyard.mcp.server import build_server
    from tiltyard.mcp.tools import Tools

    project = Project.find()
    with Ledger.of(project, ledger) as opened:
        build_server(Tools(project, opened, trust=trust)).run("stdio")


@app.command(rich_help_panel=SETUP_PANEL)
def schema(
    file: Annotated[Literal["config", "policy"], typer.Argument(help="tiltyard.toml, or a release policy.")],
    as_json: JsonOption = False,
) -> None:
    """Print a JSON Schema, for an editor to check and complete the file."""
    from tiltyard.cli.schemas import json_schema

    print_json(json_schema(file))


@app.command(rich_help_panel=SETUP_PANEL)
def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(help="The shell to complete in.")],
    as_json: JsonOption = False,
) -> None:
    """Print the script that completes commands and flags."""
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    script = get_completion_script(prog_name="tiltyard", complete_var="_TILTYARD_COMPLETE", shell=shell)
    if as_json:
        print_json({"script": script})
    else:
        typer.echo(script)
