"""Reads a table whole, for files whose rows are handled one by one."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiltyard.errors import UsageError
from tiltyard.tables.batch import Batch
from tiltyard.tables.cells import cell_text, decimal_mark, name_key, parse_flag, parse_number
from tiltyard.tables.formats import read_batches
from tiltyard.tables.text import Warn, ignore


@dataclass(frozen=True)
class Row:
    """Cells by `name_key`. Those of JSON and YAML keep their types and nesting; all others are text."""

    path: Path
    line: int
    cells: Mapping[str, Any]

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"

    def text(self, *names: str) -> str:
        """The first of these columns that is filled in, or an empty string."""
        return next(filter(None, (cell_text(self.cells.get(name)) for name in names)), "")

    def flag(self, name: str) -> bool | None:
        try:
            return parse_flag(self.cells.get(name))
        except ValueError as error:
            raise self.error(f"{name}: {error}.", "Write true or false.") from None

    def items(self, name: str, separators: str = ";|,\n") -> tuple[str, ...]:
        return split_items(self.cells.get(name), separators)

    def error(self, message: str, fix: str) -> UsageError:
        return UsageError("bad_row", f"{self.where}: {message}", fix)


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]
    rows: Sequence[Row]

    def require(self, *names: str) -> str:
        """The first of these alternative column names that the table has."""
        if found := next((name for name in names if name in self.columns), None):
            return found
        raise missing_column(self.path, names[0], self.columns)

    def numbers(self, name: str) -> list[float | None]:
        """One per row. The whole column decides whether `1,234` has a decimal comma."""
        cells = [row.text(name) for row in self.rows]
        mark = decimal_mark(cells)
        numbers = []
        for row, cell in zip(self.rows, cells, strict=True):
            try:
                numbers.append(parse_number(cell, mark))
            except ValueError as error:
                raise row.error(f"{name}: {error}.", "Write it as a plain number, such as 1234.5.") from None
        return numbers


def read_table(path: Path, expect: Collection[str] = (), warn: Warn = ignore) -> Table:
    """`expect` holds likely column names, by which the header is told from titles and other sheets."""
    names: dict[str, None] = {}
    rows: list[Row] = []
    for batch in read_batches(path, expect, warn):
        columns = named_columns(path, batch)
        names |= dict.fromkeys(columns)
        for index, line in enumerate(batch.lines):
            cells = {name: column[index] for name, column in columns.items() if column[index] is not None}
            rows.append(Row(path, line, cells))
    return Table(path, tuple(names), rows)


def named_columns(path: Path, batch: Batch) -> dict[str, Sequence[Any]]:
    """Columns by `name_key`. Two spellings of one name are merged, unless a row has both and they differ."""
    columns: dict[str, Sequence[Any]] = {}
    for header, column in zip(batch.headers, batch.columns, strict=True):
        if name := name_key(header):
            columns[name] = merged(path, name, columns[name], column) if name in columns else column
    return columns


def merged(path: Path, name: str, first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    pairs = list(zip(first, second, strict=True))
    if any(a != b and a not in (None, "") and b not in (None, "") for a, b in pairs):
        raise UsageError("repeated_column", f"{path} has two columns for {name!r}.", "Rename or remove one.")
    return [b if a is None or (a == "" and b is not None) else a for a, b in pairs]


def missing_column(path: Path, name: str, found: Collection[str], fix: str = "") -> UsageError:
    listed = ", ".join(column[:40] for column in list(found)[:20]) or "none"
    message = f"{path} has no {name!r} column. Its columns are: {listed}."
    return UsageError("missing_column", message, fix or f"Add a column named {name}.")


def split_items(value: object, separators: str = ";|,\n") -> tuple[str, ...]:
    """A list as it is, a JSON array in a cell, or text split at any of `separators`."""
    if not isinstance(value, list | tuple):
        text = cell_text(value)
        try:
            value = json.loads(text) if text.startswith("[") else None
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, list):
            value = re.split(f"[{re.escape(separators)}]", text) if separators else [text]
    return tuple(filter(None, map(cell_text, value)))
