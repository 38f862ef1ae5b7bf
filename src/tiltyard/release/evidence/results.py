"""Results held by column: one row per case, side and repeat."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.records.base import Record
from tiltyard.release.evidence.columns import Array, Labels, Texts
from tiltyard.release.terms import Problem, Role
from tiltyard.tables.limits import MAX_CELL_CHARACTERS
from tiltyard.tables.text import read_text

UNKNOWN_SIDE = -1
LEFT_OUT = -2  # a row of a variant that is not being compared


class SourceFile(Record):
    path: str
    format: str
    rows: int


@dataclass(frozen=True)
class Results:
    files: tuple[SourceFile, ...]
    file: Array  # each row's index into `files`
    line: Array  # 0 where the format has no lines
    side: Array
    errored: Array
    labels: Mapping[str, Labels]
    texts: Mapping[str, Texts]
    numbers: Mapping[str, Array]  # NaN is unknown
    checks: Mapping[str, Array]  # values of `Outcome`
    problems: tuple[Problem, ...] = ()  # what a file says of itself, such as a run that was cut short
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.side)

    def label(self, name: str) -> Labels:
        return self.labels.get(name) or Labels([""], np.zeros(len(self), np.int32))

    def cell(self, name: str, row: int) -> str:
        column = self.labels.get(name) or self.texts.get(name)
        return "" if column is None else column[row]

    def number(self, name: str, row: int) -> float | None:
        known = name in self.numbers and not np.isnan(self.numbers[name][row])
        return float(self.numbers[name][row]) if known else None

    def path(self, row: int) -> str:
        return self.files[int(self.file[row])].path

    def where(self, row: int) -> str:
        return f"{self.path(row)}:{self.line[row]}" if self.line[row] else self.path(row)

    def problem(self, row: int, code: str, reason: str, owner: Role = "evaluation") -> Problem:
        case_id, line = self.cell("case_id", row), int(self.line[row]) or None
        return Problem(case_id=case_id, reason=reason, code=code, file=self.path(row), line=line, owner=owner)

    def output(self, row: int) -> str | None:
        """The stored output, or the file that `output_ref` names. None where neither was kept."""
        if text := self.cell("output", row):
            return text
        if reference := self.cell("output_ref", row):
            return _referenced(Path(self.path(row)).parent.resolve(), reference)
        return "" if "output" in self.texts and not self.errored[row] else None

    def output_hash(self, row: int) -> str:
        """Empty where the output is not known."""
        if stated := self.cell("output_hash", row):
            return stated
        output = self.output(row)
        return "" if output is None else text_hash(output)

    def content_hash(self) -> str:
        """Of what the rows say, so that it survives a rename or a change of line endings or separator."""
        digest = hashlib.sha256(self.side.tobytes())

        def add(text: str) -> None:
            digest.update(text.replace("\r\n", "\n").encode(errors="backslashreplace") + b"\0")

        columns: dict[str, Any] = {**self.labels, **self.texts, **self.numbers}
        columns |= {f"check.{name}": outcomes for name, outcomes in self.checks.items()}
        for name, column in sorted(columns.items()):
            add(name)
            if isinstance(column, Texts):
                for packed in column.packed:
                    add(packed)
            elif isinstance(column, Labels):
                add("\0".join(column.names))
                digest.update(column.codes.tobytes())
            else:
                digest.update(column.tobytes())
        return digest.hexdigest()


def text_hash(text: str) -> str:
    return hashlib.sha256(text.replace("\r\n", "\n").strip().encode(errors="replace")).hexdigest()[:16]


def _referenced(folder: Path, reference: str) -> str | None:
    """A results file can come from anyone, so it may point only inside its own folder."""
    try:
        path = (folder / reference).resolve()
        return read_text(path, MAX_CELL_CHARACTERS) if path.is_relative_to(folder) else None
    except (OSError, ValueError):
        return None
