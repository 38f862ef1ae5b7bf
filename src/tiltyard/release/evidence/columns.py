"""Text columns compact enough for millions of rows, filled a batch at a time."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiltyard.tables.cells import cell_text

Array = NDArray[Any]


@dataclass(frozen=True)
class Labels:
    """A column whose values repeat: each row holds an index into `names`, and 0 is the empty text."""

    names: Sequence[str]
    codes: Array

    def __getitem__(self, row: int) -> str:
        return self.names[int(self.codes[row])]

    def mapped(self, values: Sequence[object], dtype: Any) -> Array:
        """One value per name becomes one value per row."""
        result: Array = np.array(values, dtype)[self.codes]
        return result


def tidied(cells: Sequence[str]) -> list[str]:
    """`cell_text` of each, several times faster where trimming is all that any needs."""
    joined = "".join(cells)
    plain = not any(mark in joined for mark in "'=\ufeff\u200b")
    return list(map(str.strip if plain else cell_text, cells))


def encodable(cells: list[str]) -> list[str]:
    """JSON can spell half of a surrogate pair, which no report could print."""
    if all(map(str.isascii, cells)):
        return cells
    return [cell.encode(errors="backslashreplace").decode() for cell in cells]


class LabelCollector:
    def __init__(self) -> None:
        self._codes: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        self._pieces: list[tuple[int, Array]] = []

    def add(self, start: int, cells: Sequence[str]) -> None:
        if cells[0] == cells[len(cells) // 2 - 1] == cells[-1] and cells.count(cells[0]) == len(cells):
            codes = np.full(len(cells), self._codes[cells[0]], np.int32)
        else:
            codes = np.fromiter(map(self._codes.__getitem__, cells), np.int32, len(cells))
        self._pieces.append((start, codes))

    def finish(self, rows: int) -> Labels:
        codes = np.zeros(rows, np.int32)
        for start, piece in self._pieces:
            codes[start : start + len(piece)] = piece
        written = list(self._codes)
        if (names := tidied(written)) == written:
            return Labels(written, codes)
        merged: dict[str, int] = {}
        recoded = np.array([merged.setdefault(name, len(merged)) for name in names], np.int32)
        return Labels(list(merged), recoded[codes])


class Texts:
    """A column whose values differ. Each batch is kept as one string, which spares an object per cell."""

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.packed: list[str] = []
        self._unpacked: tuple[int, list[str]] = (-1, [])

    def add(self, start: int, cells: Sequence[str]) -> None:
        packed = "\0".join(cells)
        if packed.count("\0") >= len(cells):
            packed = "\0".join(cell.replace("\0", "\ufffd") for cell in cells)
        self.starts.append(start)
        self.packed.append(packed)

    def batches(self) -> Iterator[tuple[int, list[str]]]:
        return ((start, packed.split("\0")) for start, packed in zip(self.starts, self.packed, strict=True))

    def __getitem__(self, row: int) -> str:
        batch = bisect_right(self.starts, row) - 1
        if batch < 0:
            return ""
        if self._unpacked[0] != batch:
            self._unpacked = (batch, self.packed[batch].split("\0"))
        cells, offset = self._unpacked[1], row - self.starts[batch]
        return cells[offset] if offset < len(cells) else ""
