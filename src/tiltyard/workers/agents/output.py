"""Reading JSON from programs whose formats change from one release to the next."""

import json
import math
from dataclasses import dataclass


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
