"""Reading the output and the files of programs whose formats change from one release to the next."""

import contextlib
import json
import math
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[]}])', re.DOTALL)


@dataclass(frozen=True)
class Json:
    """Any JSON value. What is missing, or of another type, reads as empty."""

    value: object

    def __getitem__(self, key: str) -> "Json":
        return Json(self.value.get(key) if isinstance(self.value, dict) else None)

    def __bool__(self) -> bool:
        return bool(self.value)

    @property
    def text(self) -> str:
        """JSON can spell half a surrogate pair, which no record can store."""
        return self.value.encode(errors="replace").decode() if isinstance(self.value, str) else ""

    @property
    def number(self) -> float | None:
        if isinstance(self.value, int | float) and 0 <= self.value < math.inf:
            return float(self.value)
        return None

    @property
    def count(self) -> int:
        return int(self.number or 0)

    @property
    def status(self) -> int | None:
        return self.count if 400 <= self.count < 600 else None

    @property
    def elements(self) -> list["Json"]:
        return [Json(element) for element in self.value] if isinstance(self.value, list) else []

    @property
    def members(self) -> dict[str, "Json"]:
        return {key: self[key] for key in self.value} if isinstance(self.value, dict) else {}

    def updated(self, **changes: object) -> dict[str, object]:
        return {**(self.value if isinstance(self.value, dict) else {}), **changes}


def text_of(path: Path) -> str:
    """Another program's files are its own business: one that cannot be read is taken as empty."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def json_of(path: Path) -> Json:
    return parse_json(text_of(path))


def parse_json(text: str) -> Json:
    """Comments and last commas are allowed, as in several programs' settings."""
    with contextlib.suppress(ValueError, RecursionError):
        return Json(json.loads(text))
    with contextlib.suppress(ValueError, RecursionError):
        return Json(json.loads(_STRING_OR_LAST_COMMA.sub(r"\1", _STRING_OR_COMMENT.sub(r"\1", text))))
    return Json(None)


def settings_of(path: Path) -> Json:
    """TOML, YAML or JSON, by the file's ending."""
    if path.suffix not in (".toml", ".yml"):
        return json_of(path)
    import yaml

    try:
        return Json((tomllib.loads if path.suffix == ".toml" else yaml.safe_load)(text_of(path)))
    except (ValueError, RecursionError, yaml.YAMLError):
        return Json(None)


def layered(*layers: Json, joining: Collection[str] = (), joins: bool = False) -> Json:
    """Tables are merged, and otherwise the last value wins. Lists under a key in `joining` add up."""
    given = [layer for layer in layers if layer.value is not None]
    if joins and isinstance(last(given).value, list):
        return Json([element.value for layer in given for element in layer.elements])
    if not isinstance(last(given).value, dict):
        return last(given)
    return Json(
        {
            key: layered(
                *(layer[key] for layer in given), joining=joining, joins=joins or key in joining
            ).value
            for key in dict.fromkeys(key for layer in given for key in layer.members)
        }
    )


def objects_in(output: str) -> list[Json]:
    """Each object that starts a line, be it one line long or indented, among any other text."""
    decoder, found = json.JSONDecoder(), []
    lines = output.split("\n")
    for number, line in enumerate(lines):
        if line.startswith("{"):
            try:
                found.append(Json(decoder.raw_decode(_indented(lines, number) if line == "{" else line)[0]))
            except (ValueError, RecursionError):
                continue
    return found


def of_type(events: list[Json], kind: str) -> list[Json]:
    return [event for event in events if event["type"].text == kind]


def last(events: list[Json]) -> Json:
    return events[-1] if events else Json(None)


def _indented(lines: list[str], start: int) -> str:
    end = start + 1
    while end < len(lines) and lines[end].startswith(" "):
        end += 1
    return "\n".join(lines[start : end + 1])
