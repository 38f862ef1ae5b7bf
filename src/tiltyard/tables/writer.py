"""Writes CSV whose text stays text when a spreadsheet opens it."""

import csv
import io
from collections.abc import Iterable, Sequence

from tiltyard.tables.cells import FORMULA_STARTS, cell_text


def csv_text(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers stay numbers and None is an empty cell. `Row.text` undoes the guard on formulas."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(_guarded, headers))
    writer.writerows(map(_guarded, row) for row in rows)
    return buffer.getvalue()


def _guarded(value: object) -> str:
    if not isinstance(value, str):
        return cell_text(value)
    evaluated = value.lstrip("'").startswith(FORMULA_STARTS) or value.lstrip().startswith(FORMULA_STARTS)
    return f"'{value}" if evaluated else value
