"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from tiltyard.errors import UsageError
from tiltyard.tables.batch import BATCH_ROWS, Batch, find_header, grid_batch, header_score
from tiltyard.tables.cells import cell_text
from tiltyard.tables.limits import MAX_TITLE_ROWS, MAX_WORKBOOK_BYTES, require_size
from tiltyard.tables.text import Warn


def workbook_batches(path: Path, expect: Collection[str], warn: Warn) -> Iterator[Batch]:
    """Reads the visible sheet whose header names the most expected columns."""
    sheets = _sheets(path)
    if not sheets:
        return
    headers = {name: find_header(rows[: MAX_TITLE_ROWS + 1], expect) for name, rows in sheets.items()}
    named = {name: header_score(sheets[name][index], expect)[0] for name, index in headers.items()}
    chosen, *rivals = [name for name in sheets if named[name] == max(named.values())]
    if rivals and named[chosen]:
        raise UsageError(
            "ambiguous_sheet",
            f"{path} has the same kind of table on the sheets {', '.join([chosen, *rivals])}.",
            "Put all rows on one sheet, or save each sheet as a file of its own.",
        )
    if rivals:
        warn(f"{path} has several sheets; only {chosen!r} was read.")
    rows, header = sheets[chosen], headers[chosen]
    for start in range(header + 1, len(rows) + 1, BATCH_ROWS):
        body = rows[start : start + BATCH_ROWS]
        yield grid_batch(path, rows[header], body, range(start + 1, start + 1 + len(body)))


def _sheets(path: Path) -> dict[str, list[list[str]]]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                require_size(path, sum(entry.file_size for entry in archive.infolist()), MAX_WORKBOOK_BYTES)
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            visible = [
                sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
            ]
            grids = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in visible}
    except (CalamineError, zipfile.BadZipFile) as error:
        message = f"{path} is not a workbook that can be read ({error})."
        raise UsageError(
            "bad_workbook", message, "Save it again as .xlsx or CSV, with no password."
        ) from None
    sheets = {name: [[_text(cell) for cell in row] for row in grid] for name, grid in grids.items()}
    return {
        name: rows for name, rows in sheets.items() if any("".join(r).strip() for r in rows[:MAX_TITLE_ROWS])
    }


def _text(cell: object) -> str:
    return cell if isinstance(cell, str) else cell_text(cell)
