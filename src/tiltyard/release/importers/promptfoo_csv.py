"""promptfoo's CSV: one row per test, with the same headers repeated for each provider and prompt."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tiltyard.release.importers.promptfoo import GRADER_ERROR, variant_names
from tiltyard.release.importers.source import FlatRow, Source, add_check, batched
from tiltyard.tables.batch import Batch
from tiltyard.tables.cells import cell_text, name_key, parse_number

HEADERS = ("status", "named_scores", "grader_reason")
_OUTPUT_HEADER = re.compile(r"\[(.*?)\] ?(.*)", re.DOTALL)


def is_export(headers: Sequence[str]) -> bool:
    return bool(_group_starts(headers))


def csv_source(batches: Iterable[Batch]) -> Source:
    return Source("promptfoo", list(batched(row for batch in batches for row in _rows(batch))))


def _group_starts(headers: Sequence[str]) -> dict[int, tuple[str, str]]:
    """Where each variant's columns start, with its provider and prompt."""
    return {
        index: (found[1], found[2])
        for index, header in enumerate(headers[:-1])
        if (found := _OUTPUT_HEADER.fullmatch(header.strip())) and name_key(headers[index + 1]) == "status"
    }


def _rows(batch: Batch) -> Iterator[tuple[int, FlatRow]]:
    groups = _group_starts(batch.headers)
    starts = list(groups)
    names = variant_names({str(number): parts for number, parts in enumerate(groups.values())})
    shared = [
        "description" if index == 0 and name_key(header) == "description" else f"vars.{name_key(header)}"
        for index, header in enumerate(batch.headers[: starts[0]])
    ]
    for line, cells in zip(batch.lines, zip(*batch.columns, strict=True), strict=True):
        case = {name: cell_text(cell) for name, cell in zip(shared, cells, strict=False) if name != "vars."}
        for number, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
            graded = dict(
                zip(map(str.strip, batch.headers[start:end]), map(cell_text, cells[start:end]), strict=True)
            )
            provider, prompt = groups[start]
            identity = {"variant": names[str(number)], "variant.provider": provider, "variant.prompt": prompt}
            if outcome := _outcome(graded):
                yield line, case | identity | outcome | {"output": cell_text(cells[start])}


def _outcome(graded: Mapping[str, str]) -> FlatRow:
    """Empty where this variant did not run the test."""
    cells = {name_key(header): cell for header, cell in graded.items()}
    status, reason = cells["status"].lower(), cells.get("grader_reason", "")
    if status not in ("pass", "fail"):
        return {"error": reason or "promptfoo recorded an error", "success": "invalid"} if status else {}
    scores = {
        header[len("metric:") :]: parse_number(cell, ".")
        for header, cell in graded.items()
        if header.lower().startswith("metric:") and cell
    }
    short = {name for name, score in scores.items() if score is None or score < 1}
    # The file has one reason per row, so a broken grader makes every shortfall on that row unreliable.
    broke = status == "fail" and bool(GRADER_ERROR.match(reason))
    row = {"success": "invalid" if broke else status, "score": "" if broke else cells.get("score", "")}
    for name, score in scores.items():
        if name not in short or (score and status == "pass"):
            add_check(row, name, "pass")
        else:
            certain = not broke and score is not None and (score == 0 or len(short) == 1)
            add_check(row, name, "fail" if certain else "invalid", reason)
    return row
