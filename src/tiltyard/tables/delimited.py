"""CSV and its relatives, whatever the separator and whatever stands above the header."""

import csv
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, chain, islice
from pathlib import Path

from tiltyard.errors import UsageError
from tiltyard.tables.batch import BATCH_ROWS, Batch, find_header, grid_batch, header_score
from tiltyard.tables.limits import MAX_CELL_CHARACTERS, MAX_STREAMED_BYTES, MAX_TITLE_ROWS
from tiltyard.tables.text import Warn, open_text

SEPARATORS = ",;\t|"


def delimited_batches(path: Path, expect: Collection[str], warn: Warn) -> Iterator[Batch]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    with open_text(path, MAX_STREAMED_BYTES, warn) as stream:
        top = list(islice(stream, MAX_TITLE_ROWS + 1))
        if not "".join(top).strip():
            return
        separator, skipped = _layout(path, top, expect)
        source = chain(top[skipped:], stream)
        reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
        start = skipped + 1
        try:
            header = next(reader)
            start += reader.line_num
            yield grid_batch(path, header, [], [])
            while rows := list(islice(reader, BATCH_ROWS)):
                end = skipped + reader.line_num + 1
                yield grid_batch(path, header, rows, _lines(rows, start, end))
                start = end
        except csv.Error as error:
            raise UsageError(
                "bad_csv",
                f"{path}:{skipped + reader.line_num} is not valid CSV ({error}).",
                'Look at or above that line for a quote left open; write a quote inside a cell as "".',
            ) from None


def _layout(path: Path, top: list[str], expect: Collection[str]) -> tuple[str, int]:
    """The separator that gives the most plausible header, and how many lines precede that header."""
    options = []
    for separator in sorted(SEPARATORS, key=lambda mark: mark != "\t" or path.suffix.lower() != ".tsv"):
        rows = [_title_cells(line, separator) for line in top]
        if any(cell.strip() for row in rows for cell in row):
            index = find_header(rows, expect)
            named, width = header_score(rows[index], expect)
            options.append(((named, width > 1, -index, width), separator, index))
    _, separator, index = max(options, key=lambda option: option[0], default=((), ",", 0))
    return separator, index


def _title_cells(line: str, separator: str) -> list[str]:
    if line.lower().startswith(("sep=", "# ")):
        return []
    return next(csv.reader([line[:100_000].rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])


def _lines(rows: list[list[str]], start: int, end: int) -> Sequence[int]:
    if end - start == len(rows):
        return range(start, end)
    texts = (",".join(row) for row in rows[:-1])
    heights = (1 + text.count("\n") + text.count("\r") - text.count("\r\n") for text in texts)
    return list(accumulate(heights, initial=start))
