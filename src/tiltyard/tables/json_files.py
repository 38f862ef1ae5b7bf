"""JSON and JSON Lines, with the line on which each record starts. NaN is accepted."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiltyard.errors import UsageError
from tiltyard.tables.limits import MAX_DEPTH, MAX_STREAMED_BYTES, require_depth, too_deep
from tiltyard.tables.text import Warn, open_text

_PUNCTUATION = re.compile(r"[\s,:]*")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        repeated = next(
            (key for key, value in pairs if record[key] is not value and record[key] != value), None
        )
        if repeated is not None:
            raise ValueError(f"the key {repeated!r} appears twice with different values")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)


def parse_json(text: str, path: object, first_line: int = 1) -> Any:
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise too_deep(f"{path}:{first_line}") from None
    except ValueError as error:
        line, cause = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        fix = "Correct that line; if the file was cut short, export it again."
        raise UsageError("bad_json", f"{path}:{line} is not valid JSON ({cause}).", fix) from None
    if text.count("[") + text.count("{") > MAX_DEPTH:
        require_depth(f"{path}:{first_line}", value)
    return value


def json_lines(path: Path, warn: Warn) -> Iterator[tuple[int, Any]]:
    with open_text(path, MAX_STREAMED_BYTES, warn) as stream:
        for number, line in enumerate(stream, 1):
            if record := line.strip().lstrip("\ufeff").rstrip(",\x1a"):
                yield number, parse_json(record, path, number)


def item_lines(text: str, *keys: str) -> list[int]:
    """Where each item of the array under `keys` starts, in a document that is known to be valid."""
    skip = json.JSONDecoder(strict=False).raw_decode
    position = _next_token(text, 0)
    for wanted in keys:
        position += 1
        while True:
            key, position = skip(text, _next_token(text, position))
            position = _next_token(text, position)
            if key == wanted:
                break
            position = skip(text, position)[1]
    lines, line, counted = [], 1, 0
    position += 1
    while text[position := _next_token(text, position)] != "]":
        line, counted = line + text.count("\n", counted, position), position
        lines.append(line)
        position = skip(text, position)[1]
    return lines


def _next_token(text: str, position: int) -> int:
    found = _PUNCTUATION.match(text, position)
    return found.end() if found else position
