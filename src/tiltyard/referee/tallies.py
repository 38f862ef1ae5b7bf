"""Counting the tests of runners that write no report, from the summaries that they print. Pure."""

import re

_UNITTEST = re.compile(r"^Ran (\d+) tests? in [\d.]+s\n+(?:.*\bskipped=(\d+))?", re.MULTILINE)
_NODE = re.compile(r"^[#\u2139] (?:pass|fail|cancelled) (\d+)$", re.MULTILINE)
_STARTED_DIRECTLY = re.compile(r"\bunittest\b|\bnode\b.* --test\b|\bpython\S* +\S*test\S*\.py\b")


def tests_run(output: str) -> int | None:
    """Without those that were skipped. None where there is no summary."""
    counts = [max(int(ran) - int(skipped or 0), 0) for ran, skipped in _UNITTEST.findall(output)]
    counts += map(int, _NODE.findall(output))
    return sum(counts) if counts else None


def shortfall(command: str, output: str, on_base: int, *, base_passed: bool) -> str | None:
    """Why a run that ended well has still not run the base's tests."""
    ran = tests_run(output)
    # A wrapper may show the runner's output only when it fails.
    if ran is None and not (base_passed or _STARTED_DIRECTLY.search(command)):
        return None
    return f"ran {ran or 0} of the tests, and the base runs {on_base}" if (ran or 0) < on_base else None
