"""Gathers batches of flat columns into `Results`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tiltyard.errors import UsageError
from tiltyard.release.evidence.columns import Array, LabelCollector, Labels, Texts
from tiltyard.release.evidence.results import UNKNOWN_SIDE, Results, SourceFile
from tiltyard.release.evidence.vocabulary import ERROR_STATUSES, NUMBERS, TEXTS, outcome_of
from tiltyard.release.terms import Outcome
from tiltyard.tables.cells import (
    FALSE_WORDS,
    UNKNOWN_WORDS,
    DecimalMark,
    cell_text,
    decimal_mark,
    parse_number,
)


class ResultsBuilder:
    def __init__(self) -> None:
        self.rows = 0
        self._files: list[SourceFile] = []
        self._exported: list[bool] = []
        self._lines: list[Array] = []
        self._labels: dict[str, LabelCollector] = defaultdict(LabelCollector)
        self._texts: dict[str, Texts] = defaultdict(Texts)

    def add(self, columns: Mapping[str, Sequence[str]], lines: Sequence[int]) -> None:
        for name, cells in columns.items():
            distinct = name in TEXTS or name in NUMBERS or name.startswith("reason.")
            (self._texts[name] if distinct else self._labels[name]).add(self.rows, cells)
        self._lines.append(np.fromiter(lines, np.int32, len(lines)))
        self.rows += len(lines)

    def end_file(self, path: str, format_name: str, *, exported: bool) -> None:
        rows = self.rows - sum(file.rows for file in self._files)
        if not rows:
            raise UsageError("no_rows", f"{path} holds no results.", "Check that the evaluation finished.")
        self._files.append(SourceFile(path=path, format=format_name, rows=rows))
        self._exported.append(exported)

    def finish(self) -> Results:
        """Sides are not assigned yet."""
        labels = {name: self._labels.pop(name).finish(self.rows) for name in list(self._labels)}
        checks = {name: labels.pop(name) for name in sorted(labels) if name.startswith("check.")}
        amounts = {name: self._texts.pop(name) for name in NUMBERS if name in self._texts}
        results = Results(
            files=tuple(self._files),
            file=np.repeat(np.arange(len(self._files), dtype=np.int16), [file.rows for file in self._files]),
            line=np.concatenate(self._lines),
            side=np.full(self.rows, UNKNOWN_SIDE, np.int8),
            errored=_errored(labels, self.rows),
            labels=labels,
            texts=dict(self._texts),
            numbers={},
            checks={},
        )
        exported = np.array(self._exported)[results.file]
        return replace(
            results,
            numbers=_numbers(amounts, results),
            checks={
                name[len("check.") :]: _outcomes(words, exported, results) for name, words in checks.items()
            },
            warnings=tuple(filter(None, (_odd_word(name, words, results) for name, words in checks.items()))),
        )


def _errored(labels: Mapping[str, Labels], rows: int) -> Array:
    errored = np.zeros(rows, bool)
    if error := labels.get("error"):
        errored |= error.mapped(
            [name.lower() not in UNKNOWN_WORDS | FALSE_WORDS for name in error.names], bool
        )
    if status := labels.get("status"):
        errored |= status.mapped([name.lower() in ERROR_STATUSES for name in status.names], bool)
    return errored


def _outcomes(words: Labels, exported: Array, results: Results) -> Array:
    read = map(outcome_of, words.names)
    outcomes = words.mapped([Outcome.INVALID if found is None else found for found in read], np.int8)
    outcomes[exported & (words.codes == 0)] = Outcome.NOT_APPLICABLE
    outcomes[results.errored & (outcomes != Outcome.NOT_APPLICABLE)] = Outcome.INVALID
    return outcomes


def _odd_word(name: str, words: Labels, results: Results) -> str | None:
    odd = next((code for code, word in enumerate(words.names) if outcome_of(word) is None), None)
    if odd is None:
        return None
    where = results.where(int(np.argmax(words.codes == odd)))
    return f"{where}: {name} holds {words.names[odd]!r}, which is not pass, fail or n/a, so it is invalid."


def _numbers(amounts: Mapping[str, Texts], results: Results) -> dict[str, Array]:
    marks = _decimal_marks(amounts, results)
    numbers = {}
    for name, texts in amounts.items():
        values = np.full(len(results), np.nan)
        for start, cells in texts.batches():
            values[start : start + len(cells)] = _parsed(
                name, cells, start, marks[results.file[start]], results
            )
        impossible = np.isinf(values) | (values < 0 if name != "score" else False)
        if impossible.any():
            row = int(np.argmax(impossible))
            raise _bad_number(results.where(row), name, f"{texts[row]!r} is out of range")
        values[results.errored] = np.nan
        numbers[name] = values
    return numbers


def _decimal_marks(amounts: Mapping[str, Texts], results: Results) -> list[DecimalMark | None]:
    """One mark for all numbers of a file: `0,002` dollars tells how to read `1.250` milliseconds."""
    marks: list[DecimalMark | None] = [None] * len(results.files)
    for texts in amounts.values():
        for start, packed in zip(texts.starts, texts.packed, strict=True):
            if marks[file := results.file[start]] is None and ("," in packed or "." in packed):
                marks[file] = decimal_mark(packed.split("\0"))
    return marks


def _parsed(name: str, cells: list[str], start: int, mark: DecimalMark | None, results: Results) -> Array:
    try:
        if mark != ",":
            return np.array([cell or "nan" for cell in cells] if "" in cells else cells, np.float64)
        if "." not in "".join(cells):
            return np.array([cell.replace(",", ".") or "nan" for cell in cells], np.float64)
    except ValueError:
        pass  # a unit, a word or a thousands mark: read this batch cell by cell
    values = []
    for row, cell in enumerate(cells, start):
        try:
            values.append(parse_number(cell_text(cell).removesuffix("ms"), mark))
        except ValueError as error:
            raise _bad_number(results.where(row), name, str(error)) from None
    return np.array(values, np.float64)


def _bad_number(where: str, name: str, cause: str) -> UsageError:
    fix = "Write a plain number such as 1234.5, or leave the cell empty if it is unknown."
    return UsageError("bad_number", f"{where}: {name}: {cause}.", fix)
