"""Tells a file's format from its content, and streams its rows."""

import json
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from tiltyard.errors import UsageError
from tiltyard.tables.batch import BATCH_ROWS, Batch, record_batch
from tiltyard.tables.cells import name_key
from tiltyard.tables.delimited import delimited_batches
from tiltyard.tables.json_files import item_lines, json_lines, parse_json
from tiltyard.tables.limits import MAX_CELL_CHARACTERS, MAX_JSON_BYTES, MAX_STREAMED_BYTES
from tiltyard.tables.text import Warn, ignore, open_bytes, open_text, read_text

Format = Literal["delimited", "json", "jsonl", "workbook", "yaml"]

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def detect_format(path: Path) -> Format:
    with open_bytes(path, MAX_STREAMED_BYTES) as raw:
        if raw.read(4) in _WORKBOOK_STARTS:
            return "workbook"
    if path.suffix.lower() in (".yaml", ".yml"):
        return "yaml"
    with open_text(path, MAX_STREAMED_BYTES) as stream:
        lines = filter(None, map(str.strip, iter(lambda: stream.readline(MAX_CELL_CHARACTERS), "")))
        first, second = next(lines, ""), next(lines, "")
    if first.startswith("{"):
        by_name = path.suffix.lower() in (".jsonl", ".ndjson") and first != "{"
        return "jsonl" if by_name or (second and _is_json(first.rstrip(","))) else "json"
    is_array = first.startswith("[") and first[1:].lstrip()[:1] in ("", "{", "]")
    if is_array or path.suffix.lower() == ".json":
        return "json"
    return "jsonl" if second.startswith("{") and path.suffix.lower() in (".jsonl", ".ndjson") else "delimited"


def read_document(path: Path, warn: Warn = ignore) -> Any:
    """A whole JSON or YAML file as plain data."""
    if path.suffix.lower() == ".json":
        return parse_json(read_text(path, MAX_JSON_BYTES, warn), path)
    from tiltyard.tables.yaml_files import read_yaml

    return read_yaml(path, warn)


def read_batches(path: Path, expect: Collection[str] = (), warn: Warn = ignore) -> Iterator[Batch]:
    """`expect` holds likely column names, by which the header is told from titles and other sheets."""
    match detect_format(path):
        case "delimited":
            return delimited_batches(path, expect, warn)
        case "workbook":
            from tiltyard.tables.workbook import workbook_batches

            return workbook_batches(path, expect, warn)
        case "jsonl":
            return record_batches(path, json_lines(path, warn))
        case "json":
            text = read_text(path, MAX_JSON_BYTES, warn)
            return record_batches(path, json_records(path, text, parse_json(text, path), expect))
        case "yaml":
            return record_batches(path, yaml_records(path, expect, warn))


def yaml_records(path: Path, expect: Collection[str], warn: Warn) -> Iterable[tuple[int, Any]]:
    records = _records_in(path, read_document(path, warn), expect)[1]
    return [(getattr(record, "line", 1), record) for record in records]


def json_records(path: Path, text: str, document: Any, expect: Collection[str]) -> Iterable[tuple[int, Any]]:
    keys, records = _records_in(path, document, expect)
    return zip([1] * len(records) if keys is None else item_lines(text, *keys), records, strict=True)


def record_batches(path: Path, located: Iterable[tuple[int, Any]]) -> Iterator[Batch]:
    remaining = iter(located)
    while stretch := list(islice(remaining, BATCH_ROWS)):
        yield record_batch(path, stretch)


def _records_in(path: Path, document: Any, expect: Collection[str]) -> tuple[list[str] | None, list[Any]]:
    """The rows of a document, and the keys that lead to them: a list, an object around one, or one row."""
    if isinstance(document, list):
        return [], document
    if not isinstance(document, dict):
        return None, [] if document is None else [document]
    lists = [
        key
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    fitting = [key for key in lists if any(name_key(str(name)) in expect for name in document[key][0])]
    if not fitting and (not lists or any(name_key(str(key)) in expect for key in document)):
        return None, [document]
    if len(found := fitting or lists) > 1:
        message = f"{path} holds several lists of rows: {', '.join(map(str, found))}."
        raise UsageError("ambiguous_rows", message, "Keep one list in each file.")
    return found, document[found[0]]


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True
