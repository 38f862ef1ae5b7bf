"""A patch in the terminal."""

import re
from collections.abc import Sequence

from rich.text import Text

from tiltyard.cli.output import console, plain

_LINE_STYLES = {"diff ": "bold", "+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}
_BINARY_DATA = re.compile(r"^GIT binary patch\n.*", re.MULTILINE | re.DOTALL)


def show_patch(patch: str, *, only: Sequence[str] | None = None) -> None:
    """`only` names the files to show."""
    for section in re.split(r"^(?=diff --git )", patch, flags=re.MULTILINE):
        header = section.partition("\n")[0]
        if section and (only is None or any(f"/{path}" in header for path in only)):
            lines = _BINARY_DATA.sub("(binary)", section).rstrip("\n").split("\n")
            styled = (
                plain(line.rstrip("\r"), _style(line)) for line in lines if not line.startswith("index ")
            )
            console().print(Text("\n").join(styled), soft_wrap=True)


def _style(line: str) -> str:
    return next((style for start, style in _LINE_STYLES.items() if line.startswith(start)), "")
