"""Comparing a gate's run with the same gate on the base, test by test. Pure."""

import fnmatch
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from tiltyard.records.evidence import Check, Outcome, PerTestChanges
from tiltyard.records.words import counted, listed

Outcomes = Mapping[str, Outcome]
FAILING = ("failed", "unloadable")


def file_of(test_id: str) -> str:
    return test_id.partition("::")[0]


def is_known_failure(test_id: str, known: Iterable[str]) -> bool:
    """A pattern can be a whole id, its start or end up to a `::`, or a glob."""
    return any(
        f"::{pattern}::" in f"::{test_id}::"
        or f"::{pattern}[" in f"::{test_id}"
        or fnmatch.fnmatchcase(test_id, pattern)
        for pattern in known
    )


def compare(base: Outcomes, now: Outcomes, excused: Callable[[str], bool]) -> PerTestChanges:
    """`excused` tests may vanish or be skipped."""
    unloadable = {test for test, outcome in base.items() if outcome == "unloadable"}
    failed_before = {test for test in now if base.get(test) in FAILING or file_of(test) in unloadable}
    passing = [test for test, outcome in now.items() if outcome == "passed"]
    failing = [test for test, outcome in now.items() if outcome in FAILING]
    skipped = [test for test, outcome in now.items() if outcome == "skipped" and not excused(test)]
    return PerTestChanges(
        total=len(now),
        fixed=tuple(test for test in passing if test in failed_before),
        added=tuple(test for test in passing if test not in base and test not in failed_before),
        broken=tuple(test for test in failing if base.get(test) == "passed"),
        still_failing=tuple(test for test in failing if base.get(test) != "passed"),
        missing=tuple(test for test in _vanished(base, now) if not excused(test)),
        newly_skipped=tuple(test for test in skipped if base.get(test, "skipped") != "skipped"),
    )


def check_tests(changes: PerTestChanges, known: Sequence[str], exit_code: int) -> tuple[Check, str]:
    failing = [test for test in changes.still_failing if not is_known_failure(test, known)]
    faults = {
        "broke": [test for test in changes.broken if not is_known_failure(test, known)],
        "still fails": failing,
        "no longer runs": changes.missing,
        "now skips": changes.newly_skipped,
    }
    if found := [f"{fault} {listed(tests)}" for fault, tests in faults.items() if tests]:
        return "fail", "; ".join(found)
    tolerated = len(changes.still_failing) + len(changes.broken)
    # Runners exit with 1 for failing tests. Any other code means that something else went wrong too.
    if exit_code and not (tolerated and exit_code == 1):
        return "fail", f"exited with code {exit_code}"
    parts = [
        f"fixed {listed(changes.fixed)}"
        if changes.fixed
        else f"passed {counted(changes.total - tolerated, 'test')}"
    ]
    return "pass", "; ".join(parts + ([f"known failures: {tolerated}"] if tolerated else []))


def _vanished(base: Outcomes, now: Outcomes) -> list[str]:
    files_run = {file_of(test) for test, outcome in now.items() if outcome != "skipped"}
    cases_before, cases_now = (Counter(test.partition("[")[0] for test in side) for side in (base, now))

    def is_gone(test: str) -> bool:
        if base[test] == "unloadable":
            return test not in files_run
        # The names of a test's cases can follow from the code, or be random; their number must hold.
        function = test.partition("[")[0]
        return base[test] != "skipped" and cases_now[function] < cases_before[function]

    return [test for test in base if test not in now and is_gone(test)]
