"""Writing files for users: whole or not at all, and CSV whose text stays text in a spreadsheet."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tiltyard.errors import UsageError
from tiltyard.tables.cells import FORMULA_STARTS, cell_text


def write_file(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    content = text.encode(errors="backslashreplace")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise UsageError(
            "unwritable", f"Cannot write {path}: {error.strerror}.", "Choose another path."
        ) from None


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
