"""The report and manifest formats that several ecosystems share."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from tiltyard.ecosystems.protocol import Case
from tiltyard.records.evidence import Outcome

_OUTCOMES = ("passed", "failed", "skipped", "unloadable")
_MALFORMED = (ElementTree.ParseError, DefusedXmlException, ValueError, LookupError, TypeError, RecursionError)
_BRACKET = re.compile(r"[({\[]|[)}\]]")

Table = dict[str, Any]


def read_each(reports: Iterable[str], read: Callable[[str], Iterable[Case]]) -> list[Case] | None:
    """None if there is no report that can be read."""
    cases: list[Case] | None = None
    for report in reports:
        try:
            found = list(read(report))
        except _MALFORMED:
            continue
        cases = cases or []
        cases += found
    return cases


def hook_cases(report: str) -> Iterator[Case]:
    """As Tiltyard's own hooks write them: a list of strings a line. A crash can cut the last one short."""
    for line in report.split("\n")[:-1]:
        case = Case(*map(str, json.loads(line)))  # type: ignore[arg-type]
        if case.outcome in _OUTCOMES:
            yield case


def junit_cases(report: str) -> Iterator[Case]:
    for case in ElementTree.fromstring(report).iter("testcase"):
        problem = next((child for child in case if child.tag in ("failure", "error")), None)
        outcome: Outcome = "passed" if case.find("skipped") is None else "skipped"
        message = "" if problem is None else problem.get("message") or problem.text or ""
        if problem is not None:
            outcome = "unloadable" if message == "collection failure" else "failed"
        yield Case(_junit_id(case), outcome, message)


def _junit_id(case: Element) -> str:
    """For pytest, the id that it shows."""
    file, owner, name = (case.get(attribute, "") for attribute in ("file", "classname", "name"))
    module = file.removesuffix(".py").replace("/", ".")
    if file and not owner and name == module:
        return file
    if file and f"{owner}.".startswith(f"{module}."):
        return "::".join([file, *owner[len(module) :].split(".")[1:], name])
    return "::".join(filter(None, (owner, name)))


def with_keys_of(ours: Table, theirs: Table, paths: Iterable[tuple[str, ...]]) -> Table:
    """`ours`, with what `theirs` has, or lacks, at each path of keys."""
    for first, *rest in paths:
        if rest:
            inner = with_keys_of(ours.get(first, {}), theirs.get(first, {}), [tuple(rest)])
            ours = {**ours, first: inner} if inner or first in ours else ours
        elif first in theirs:
            ours = {**ours, first: theirs[first]}
        else:
            ours = {key: value for key, value in ours.items() if key != first}
    return ours


def with_toml_keys_of(manifest: str, other: str, paths: Iterable[tuple[str, ...]]) -> str:
    import tomli_w

    ours, theirs = tomllib.loads(manifest), tomllib.loads(other)
    grafted = with_keys_of(ours, theirs, paths)
    return manifest if grafted == ours else other if grafted == theirs else tomli_w.dumps(grafted)


def with_matches_of(text: str, other: str, part: re.Pattern[str]) -> str:
    """`text`, with the matches of `other` in place of its own."""
    ours, theirs = ([found[0].strip() for found in part.finditer(each)] for each in (text, other))
    return text if ours == theirs else "\n\n".join([part.sub("", text), *theirs]) + "\n"


def blanked(text: str, inert: re.Pattern[str]) -> str:
    """With spaces in place of comments and strings, so that their brackets mislead nobody."""
    return inert.sub(lambda found: " " * len(found[0]), text)


def closing_bracket(code: str, opening: int) -> int:
    """The index just past the bracket that closes the one at `opening`, in blanked code."""
    depth = 0
    for bracket in _BRACKET.finditer(code, opening):
        depth += 1 if bracket[0] in "({[" else -1
        if depth == 0:
            return bracket.end()
    return len(code)


def statements(text: str, inert: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Each line outside brackets, with all that its brackets hold: as written, and blanked."""
    code, start, at = blanked(text, inert), 0, 0
    next_stop = re.compile(r"[({\[]|\n(?!\s*[.{])")
    while stop := next_stop.search(code, at):
        at = stop.end() if stop[0] == "\n" else closing_bracket(code, stop.start())
        if stop[0] == "\n":
            yield text[start:at], code[start:at]
            start = at
    yield text[start:], code[start:]


def with_statements_of(
    text: str, other: str, inert: re.Pattern[str], chosen: Callable[[str, str], object]
) -> str:
    """`text`, with the `chosen` statements of `other` in place of its own."""
    own = list(statements(text, inert))
    ours, theirs = ([each[0] for each in side if chosen(*each)] for side in (own, statements(other, inert)))
    if [each.strip() for each in ours] == [each.strip() for each in theirs]:
        return text
    rest = "".join(each[0] for each in own if not chosen(*each))
    return "\n".join([rest.rstrip("\n"), *(each.rstrip("\n") for each in theirs)]) + "\n"
