"""Having test runners write per-test reports, and reading those."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from defusedxml import DefusedXmlException, ElementTree

from tiltyard.records.base import printable
from tiltyard.records.contract import Gate
from tiltyard.records.evidence import Outcome

NODE_HOOK = Path(__file__).with_name("report_hook.cjs")
LARGEST_REPORT_BYTES = 64 << 20

_OWN_JUNIT_FLAG = re.compile(r"--junit-?xml[= ]['\"]?([\w./-]+)")
_JEST_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}
_WORST_FIRST: tuple[Outcome, ...] = ("unloadable", "failed", "passed", "skipped")


def reporting_variables(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Make pytest, vitest and jest write into `folder`. Any other runner can write to $TILTYARD_JUNIT."""
    junit = shlex.quote(f"--junitxml={folder}/pytest.xml")
    pytest_options = f"{junit} -o junit_family=xunit1 --continue-on-collection-errors"
    return {
        "PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {pytest_options}".strip(),
        "NODE_OPTIONS": f"{env.get('NODE_OPTIONS', '')} --require {json.dumps(str(NODE_HOOK))}".strip(),
        "TILTYARD_REPORTS": str(folder),
        "TILTYARD_JUNIT": str(folder / "junit.xml"),
    }


def reports_in_checkout(gate: Gate, checkout: Path) -> list[Path]:
    own = _OWN_JUNIT_FLAG.search(gate.command)
    pattern = gate.junit or (own[1] if own else "")
    if not pattern or os.path.isabs(pattern):  # noqa: PTH117
        return []
    found = (checkout / gate.cwd).glob(pattern)
    return sorted(path for path in found if path.is_file() and path.resolve().is_relative_to(checkout))


def read_outcomes(reports: list[Path], checkout: Path) -> dict[str, Outcome] | None:
    """By test id, or None with no readable report. An id that occurs twice takes its worse outcome."""
    outcomes: dict[str, Outcome] | None = None
    for path in reports:
        if path.is_symlink() or not path.is_file() or path.stat().st_size > LARGEST_REPORT_BYTES:
            continue
        try:
            found = list(_jest_cases(path, checkout) if path.suffix == ".json" else _junit_cases(path))
        except (ElementTree.ParseError, DefusedXmlException, ValueError, LookupError, TypeError):
            continue
        outcomes = outcomes or {}
        for name, outcome in found:
            test_id = printable(name.replace(f"{checkout}/", ""))
            outcomes[test_id] = min(outcome, outcomes.get(test_id, outcome), key=_WORST_FIRST.index)
    return outcomes


def _junit_cases(path: Path) -> Iterator[tuple[str, Outcome]]:
    for case in ElementTree.fromstring(path.read_bytes()).iter("testcase"):
        file, owner, name = (case.get(attribute, "") for attribute in ("file", "classname", "name"))
        problem = next((child for child in case if child.tag in ("failure", "error")), None)
        outcome: Outcome = "passed" if case.find("skipped") is None else "skipped"
        if problem is not None:
            outcome = "unloadable" if problem.get("message") == "collection failure" else "failed"
        module = file.removesuffix(".py").replace("/", ".")
        if file and not owner and name == module:
            yield file, outcome
        elif file and f"{owner}.".startswith(f"{module}."):
            yield "::".join([file, *owner[len(module) :].split(".")[1:], name]), outcome
        else:
            yield "::".join(filter(None, (owner, name))), outcome


def _jest_cases(path: Path, checkout: Path) -> Iterator[tuple[str, Outcome]]:
    """Vitest writes jest's format."""
    for suite in json.loads(path.read_bytes())["testResults"]:
        file = os.path.relpath(suite["name"], checkout)
        if not suite["assertionResults"] and suite["status"] == "failed":
            yield file, "unloadable"
        for test in suite["assertionResults"]:
            yield f"{file}::{test['fullName'].strip()}", _JEST_OUTCOMES.get(test["status"], "skipped")
