"""Rubrics in every accepted shape, and the two defaults."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tiltyard.config.project import describe_problems
from tiltyard.errors import UsageError
from tiltyard.judging.rubric_markdown import parse_markdown
from tiltyard.records.judging import Criterion, Rubric
from tiltyard.tables.text import Warn, ignore, read_text

RubricLike = Rubric | str | Mapping[str, Any] | Sequence[str | Mapping[str, Any] | Criterion]

MOST_CRITERIA = 20
LARGEST_RUBRIC_BYTES = 256 << 10
_LONGEST_ID = 40
_FIX = "Give each criterion a name and a description; docs/judging.md shows every accepted shape."

_DEFAULTS = {
    "text": {
        "Correctness": "What it says is true, and its reasoning holds.",
        "Completeness": "It answers all that was asked, awkward cases included.",
        "Evidence and task fit": "Its claims are supported, and it can be used as it stands.",
    },
    "patch": {
        "Correctness": "The change does what the task asks, at the root cause, and breaks nothing else.",
        "Completeness": "It covers every requirement and edge case, and does not special-case the tests.",
        "Maintainability": "It is no larger than it need be, is clear, and fits the code around it.",
    },
}


def default_rubric(product: str = "text") -> Rubric:
    return parse_rubric(_DEFAULTS[product])


def parse_rubric(source: RubricLike) -> Rubric:
    """A string is always Markdown, never a path."""
    if isinstance(source, Rubric):
        return source
    note, items = _note_and_items(source)
    if not items:
        fix = "In Markdown, put one `### Name` heading for each under `## Criteria`."
        raise UsageError("no_criteria", "The rubric has no criteria.", fix)
    if len(items) > MOST_CRITERIA:
        message = f"The rubric has {len(items):,} criteria, and the limit is {MOST_CRITERIA}."
        raise UsageError("bad_rubric", message, "Merge some: each one costs judge calls.")
    criteria: dict[str, Criterion] = {}
    for position, item in enumerate(items, 1):
        criterion = _criterion(item, position)
        names = (criterion.id, *(f"{criterion.id}_{number}" for number in range(2, MOST_CRITERIA + 2)))
        unique = next(name for name in names if name not in criteria)
        criteria[unique] = criterion.model_copy(update={"id": unique})
    return Rubric(criteria=tuple(criteria.values()), note=note)


def read_rubric(path: Path, warn: Warn = ignore) -> Rubric:
    """JSON or YAML where the name says so, and otherwise Markdown."""
    source = read_text(path, LARGEST_RUBRIC_BYTES, warn)
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        from tiltyard.tables.formats import read_document

        source = read_document(path)
    try:
        return parse_rubric(source)
    except UsageError as error:
        raise UsageError(error.code, f"{path}: {error.message}", error.fix) from None


def slug(name: str) -> str:
    """Letters of any script are kept, so that criteria in any language get ids that tell them apart."""
    letters = unicodedata.normalize("NFC", name).lower()
    spaced = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in letters)
    return re.sub(" +", "_", spaced.strip())[:_LONGEST_ID].rstrip("_") or "criterion"


def _note_and_items(source: object) -> tuple[str, Sequence[object]]:
    if isinstance(source, str):
        return parse_markdown(source)
    if isinstance(source, Mapping):
        if isinstance(source.get("criteria"), list | Mapping) and set(source) <= {"criteria", "note"}:
            return str(source.get("note") or ""), _note_and_items(source["criteria"])[1]
        return "", [
            {"name": name, **(value if isinstance(value, Mapping) else {"description": value})}
            for name, value in source.items()
        ]
    if isinstance(source, list | tuple):
        return "", source
    raise UsageError("bad_rubric", "A rubric is Markdown, a map or a list.", _FIX)


def _criterion(item: object, position: int) -> Criterion:
    if isinstance(item, Criterion):
        return item
    if isinstance(item, str):
        item = {"name": item, "description": item}
    if not isinstance(item, Mapping):
        raise UsageError("bad_rubric", f"Criterion {position} is neither text nor an object.", _FIX)
    description = item.get("description")
    if not isinstance(description, str) or not description.strip():
        called = item.get("name") or item.get("id") or position
        raise UsageError("empty_criterion", f"Criterion {called!r} has no description.", _FIX)
    name = str(item.get("name") or item.get("id") or slug(description)).strip()
    named = {"id": str(item.get("id") or slug(name)), "name": name, "description": description.strip()}
    try:
        return Criterion.model_validate({**item, **named})
    except ValidationError as error:
        message = f"Criterion {name!r}: {describe_problems(error, Criterion)}."
        raise UsageError("bad_rubric", message, _FIX) from None
