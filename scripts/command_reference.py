"""Write docs/commands.md from the program's own help: `python scripts/command_reference.py`."""

from collections.abc import Iterator
from pathlib import Path

import typer.main

from tiltyard.cli.main import build_app

PAGE = Path(__file__).resolve().parents[1] / "docs" / "commands.md"
SHARED = ("--json", "--ledger", "--trust")
HEAD = """\
# Commands

`scripts/command_reference.py` writes this page from `--help`. Every command takes `--json`, for one JSON
document on stdout. Those that use the ledger take `--ledger URL`, and those that run a repository's commands
take `--trust`.
"""


def sections(command, words: list[str]) -> Iterator[str]:
    for name, inner in getattr(command, "commands", {}).items():
        if not hasattr(inner, "commands"):
            yield section(inner, [*words, name])
        yield from sections(inner, [*words, name])


def section(command, words: list[str]) -> str:
    arguments, rows = [], []
    for parameter in command.params:
        label = " / ".join(f"`{flag}`" for flag in (*parameter.opts, *parameter.secondary_opts))
        if parameter.param_type_name == "argument":
            name = (parameter.metavar or parameter.name).upper().rstrip(".") + (
                "..." if parameter.nargs < 0 else ""
            )
            arguments.append(name if parameter.required else f"[{name}]")
            label = name
        elif parameter.metavar:
            label += f" {parameter.metavar}"
        if parameter.opts[0] not in SHARED and not parameter.hidden:
            rows.append(f"| {label} | {(parameter.help or '').replace('|', '&#124;')} |")
    table = "\n\n| | |\n|---|---|\n" + "\n".join(rows) if rows else ""
    return f"## {' '.join([*words, *arguments])}\n\n{' '.join(command.help.split())}{table}\n"


def reference() -> str:
    return "\n".join([HEAD, *sections(typer.main.get_command(build_app()), [])])


if __name__ == "__main__":
    PAGE.write_text(reference())
