"""Rubrics in every accepted shape, Markdown included, and the two defaults."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from tiltyard.config.project import describe_problems
from tiltyard.errors import UsageError
from tiltyard.records.judging import Criterion, Rubric, RubricLike
from tiltyard.tables.text import Warn, ignore, read_text

MOST_CRITERIA = 20
LARGEST_RUBRIC_BYTES = 256 << 10
_LONGEST_ID = 40
_FIX = 'Give each criterion a name and a description, such as {"Correctness": "What it says is true."}.'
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
_HEADING = re.compile(r" {0,3}(#{1,3})[ \t\xa0]+(\S.*)")
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
_ATTRIBUTE = re.compile(r"#([\w-]+)|(\w+)=(\S+)")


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
        from tiltyard.tables.reader import read_document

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


def parse_markdown(markdown: str) -> tuple[str, list[dict[str, str]]]:
    """The ground-truth note, and the fields of each criterion."""
    note: list[str] = []
    criteria: list[tuple[str, list[str]]] = []
    in_criteria = False
    body: list[str] = []
    for line, in_fence in _visible_lines(markdown):
        heading = None if in_fence else _HEADING.match(line)
        level, title = (len(heading[1]), heading[2].strip()) if heading else (0, "")
        if level == 2:
            is_note = re.search(r"ground[\s_-]truth", title, re.IGNORECASE) is not None
            in_criteria = not is_note and "criteri" in title.lower()
            body = note if is_note else []
        elif level == 3 and in_criteria:
            body = []
            criteria.append((title, body))
        elif level != 1:
            body.append(line)
    fields = [{**_heading_fields(title), "description": "\n".join(lines)} for title, lines in criteria]
    return "\n".join(note).strip(), fields


def _visible_lines(markdown: str) -> Iterator[tuple[str, bool]]:
    """Each line without its HTML comments, and whether it is in a code fence, where nothing is touched."""
    fence, in_comment = "", False
    for line in re.split(r"\r\n|\r|\n", markdown.removeprefix("\ufeff")):
        marker = None if in_comment else _FENCE.match(line)
        if fence:
            yield line, True
            fence = "" if marker and marker[1].startswith(fence) and marker[1] == line.strip() else fence
        elif marker:
            fence = marker[1]
            yield line, True
        else:
            kept = []
            for part in re.split("(<!--|-->)", line):
                if in_comment or part == "<!--":
                    in_comment = part != "-->"
                else:
                    kept.append(part)
            yield "".join(kept), False


def _heading_fields(title: str) -> dict[str, str]:
    """`Name {#id weight=2 minimum=8}`, where all in the braces is optional."""
    name, brace, attributes = title.removesuffix("}").rpartition("{")
    found = [_ATTRIBUTE.fullmatch(word) for word in attributes.replace(",", " ").split()]
    if not (brace and title.endswith("}") and found and all(found)):
        return {"name": title}
    fields = dict(("id", each[1]) if each[1] else (each[2], each[3]) for each in found if each)
    return {"name": name, **fields}
