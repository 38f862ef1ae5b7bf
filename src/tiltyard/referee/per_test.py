"""Comparing a gate's run with the same gate on the base, test by test. Pure."""

import fnmatch
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from tiltyard.records.evidence import WHOLE_BUILD, Outcome, PerTestChanges
from tiltyard.records.words import listed

Outcomes = Mapping[str, Outcome]
FAILING = ("failed", "unloadable")


def file_of(test_id: str) -> str:
    return test_id.partition("::")[0]


def wholes_of(test_id: str) -> list[str]:
    """The ids under which a runner could say that this test cannot be loaded."""
    return [WHOLE_BUILD, *itertools.accumulate(test_id.split("::"), lambda left, right: f"{left}::{right}")]


def having(outcomes: Outcomes | None, *wanted: str) -> set[str]:
    return {test for test, outcome in (outcomes or {}).items() if outcome in wanted}


def is_known_failure(test_id: str, known: Iterable[str]) -> bool:
    """A pattern can be a whole id, any part of it between two `::`, a test with cases, or a glob."""
    return any(
        f"::{pattern}{ending}" in f"::{test_id}::" or fnmatch.fnmatchcase(test_id, pattern)
        for pattern in known
        for ending in ("::", "[", "/")
    )


def compare(
    base: Outcomes, now: Outcomes, excused: Callable[[str], bool], empty: Collection[str] = ()
) -> PerTestChanges:
    """`excused` tests may vanish or be skipped. The packages in `empty` were built, and have no test."""
    was_unloadable, is_unloadable = having(base, "unloadable"), having(now, "unloadable")
    heirs = successors(base, now, _function, _file_or_class)
    former = {new: old for old, new in heirs.items()}
    before = {test: base.get(former.get(test, test)) for test in now}
    for test in (
        test for test in now if before[test] is None and was_unloadable.intersection(wholes_of(test))
    ):
        before[test] = "unloadable"
    wholes_run = (
        {whole for test in having(now, "passed", "failed") for whole in wholes_of(test)}
        if was_unloadable
        else set()
    )
    wholes_before = (
        {whole for test in having(base, "passed", "failed") for whole in wholes_of(test)}
        if is_unloadable
        else set()
    )

    def is_gone(test: str) -> bool:
        if is_unloadable.intersection(wholes_of(test)) or excused(test):
            return False
        if base[test] == "unloadable":
            return test not in wholes_run and test not in empty
        return base[test] != "skipped" and test not in heirs

    passing, failing, skipped = (
        [test for test in now if now[test] in kinds] for kinds in (["passed"], FAILING, ["skipped"])
    )
    broken = {
        test
        for test in failing
        if before[test] == "passed" or (before[test] is None and test in wholes_before)
    }
    return PerTestChanges(
        total=len(now),
        fixed=tuple(test for test in passing if before[test] in FAILING),
        added=tuple(test for test in passing if before[test] is None),
        broken=tuple(test for test in failing if test in broken),
        still_failing=tuple(test for test in failing if test not in broken),
        missing=tuple(test for test in base if test not in now and is_gone(test)),
        newly_skipped=tuple(
            test for test in skipped if _ran(base.get(former.get(test, test))) and not excused(test)
        ),
        retitled=tuple(test for test in heirs if not excused(test)),
    )


def faults(changes: PerTestChanges, tolerated: Callable[[str], bool]) -> dict[str, Sequence[str]]:
    """The tests that veto, under the words that say why."""
    found = {
        "broke": [test for test in changes.broken if not tolerated(test)],
        "still fails": [test for test in changes.still_failing if not tolerated(test)],
        "no longer runs": changes.missing,
        "now skips": changes.newly_skipped,
    }
    return {why: tests for why, tests in found.items() if tests}


def describe(found: Mapping[str, Sequence[str]]) -> str:
    parts = (
        "does not build" if [*tests] == [WHOLE_BUILD] and "runs" not in why else f"{why} {listed(tests)}"
        for why, tests in found.items()
    )
    return "; ".join(parts)


def lost_titles(before: Outcomes, after: Outcomes) -> list[str]:
    """The tests that ran before and are not there after, but for cases whose number holds."""
    heirs = successors(before, after, _function)
    return [test for test in before if _ran(before[test]) and test not in after and test not in heirs]


def successors(base: Outcomes, now: Outcomes, *families: Callable[[str], str]) -> dict[str, str]:
    """A title can hold a value from the code, or a random one. Then a new test takes an old one's place."""
    gone = [test for test in base if test not in now and base[test] != "unloadable"]
    heirs: dict[str, str] = {}
    for family in families if gone else ():
        taken, newcomers = {*base, *heirs.values()}, defaultdict[str, list[str]](list)
        for test in reversed(list(now)):
            if test not in taken and now[test] != "unloadable":
                newcomers[family(test)].append(test)
        heirs |= {
            test: newcomers[family(test)].pop()
            for test in gone
            if test not in heirs and newcomers[family(test)]
        }
    return heirs


def _function(test_id: str) -> str:
    return re.sub(r"(::[^\[/]*)[\[/].*|\[.*", r"\1", test_id, count=1, flags=re.DOTALL)


def _file_or_class(test_id: str) -> str:
    return _function(test_id).rpartition("::")[0] or test_id


def _ran(outcome: Outcome | None) -> bool:
    return outcome not in (None, "skipped")
