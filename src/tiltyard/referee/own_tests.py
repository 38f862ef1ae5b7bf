"""Which of a patch's own tests prove it: those that fail without it, and pass with it."""

import asyncio
import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tiltyard.ecosystems import registry
from tiltyard.records.base import printable
from tiltyard.records.evidence import Findings
from tiltyard.records.proof import ProofStep
from tiltyard.records.words import listed
from tiltyard.referee import blame
from tiltyard.referee.empty_tests import only_names
from tiltyard.referee.gate_runner import Candidate, GateRunner
from tiltyard.referee.gates import GateRun
from tiltyard.referee.guarded import Guarded
from tiltyard.referee.neighbours import Neighbours
from tiltyard.referee.public_api import defines_a_name, new_names
from tiltyard.referee.weighing import FAILING, having, wholes_of
from tiltyard.workspace.diffs import read_diff
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.trees import Change, Trees

_LACKS_A_NAME = re.compile(
    r"^.*(has no attribute|cannot import|No module named|not defined|unexpected keyword|undefined|unresolved"
    r"|is not a (function|constructor)|[Cc]annot find|no method named|not provide an export|not found"
    r"|No such file).*$",
    re.MULTILINE,
)
_BRINGS_A_NAME = re.compile(r"^\s*(import|from|use|(pub )?mod|export|module\.exports)\b", re.MULTILINE)


async def with_proving_tests(candidate: Candidate, findings: Findings) -> Findings:
    if findings.status not in ("passed", "needs_review"):
        return findings
    tried = await try_on_base(candidate, is_verified=bool(findings.fixes))
    passing = {*map(printable, tried.passing)} if candidate.guarded.edits else set()
    weakened = tuple(test for test in findings.fixes or () if test in passing)
    if tried.unchecked:
        finding = f"they check no result of {listed(tried.unchecked)}"
        findings = findings.with_step(ProofStep(name="assertions", check="fail", finding=finding))
    elif tried.was_blocked and not (tried.proving or findings.fixes) and candidate.goal.kind != "bugfix":
        finding = "its tests cannot run on the base. If adding what they use is the task, give --kind feature"
        findings = findings.with_step(ProofStep(name="new names", check="invalid", finding=finding))
    return findings.model_copy(
        update={"proving_tests": tuple(map(printable, tried.proving)), "weakened_tests": weakened}
    )


class TestsOnBase(NamedTuple):
    """What the patch's tests do on the base's code."""

    proving: list[str]
    passing: set[str]
    was_blocked: bool = False
    """Some could not run."""
    unchecked: Sequence[str] = ()
    """New names that the tests only show to exist, and so prove nothing about."""


async def try_on_base(candidate: Candidate, *, is_verified: bool = False) -> TestsOnBase:
    """For a bug, a test must have run: that it cannot compile or import on the base proves nothing."""
    runner, trees, tree, guarded = candidate.runner, candidate.trees, candidate.tree, candidate.guarded
    tests = guarded.own_tests
    if not (tests or guarded.new_tests):
        return TestsOnBase([], set())
    await runner.note("running its tests on the base")
    code = [change for change in candidate.changes if change not in tests]
    names = {name.text for name in await asyncio.to_thread(new_names, trees, tree, code)}
    search = _ProofSearch(
        runner, guarded, names, is_absence_enough=candidate.goal.calls_for(names), must_repeat=not is_verified
    )
    tested = await asyncio.to_thread(trees.with_changes, trees.base.tree, tests)
    found = await search.on(tested)
    if found.proving and (unchecked := only_names(await asyncio.to_thread(_added_in, trees, tested), names)):
        return found._replace(proving=[], unchecked=unchecked)
    if found.was_blocked and not found.proving:
        # A fix may bring a helper, whose test keeps the others from compiling. Unused, it changes nothing.
        additions = await asyncio.to_thread(_additions, trees, tree, code, tests)
        helped = await search.on(await asyncio.to_thread(trees.with_changes, trees.base.tree, additions))
        return found._replace(proving=helped.proving)
    return found


@dataclass(frozen=True)
class _ProofSearch:
    runner: GateRunner
    guarded: Guarded
    new_names: set[str]
    is_absence_enough: bool
    must_repeat: bool
    """False where no level of proof rests on these tests."""

    async def on(self, tree: str) -> TestsOnBase:
        """To prove anything, a test must fail on this tree every time."""
        proving, passing, was_blocked = list[str](), set[str](), False
        for index, own in self.runner.runs["candidate"].items():
            if own.gate.hidden:
                continue
            run = await self.runner.run_one(tree, index, Neighbours.ANYONE)
            failed, blocked = self._sorted(index, own, run)
            passing |= having(run.outcomes, "passed")
            for _ in range(blame.repeats_needed(run) - 1):
                if failed and self.must_repeat:
                    repeated = self._sorted(
                        index, own, await self.runner.run_one(tree, index, Neighbours.OTHER_PROJECTS)
                    )[0]
                    failed = [test for test in failed if test in set(repeated)]
            proving += [*failed, *(blocked if self.is_absence_enough else ())]
            was_blocked |= bool(blocked)
        return TestsOnBase(list(dict.fromkeys(proving)), passing, was_blocked)

    def _sorted(self, index: int, own: GateRun, run: GateRun) -> tuple[list[str], list[str]]:
        """Of the tests that pass with the patch: those that failed here, and those that could not run."""
        base = self.runner.baseline.gates[index]
        if run.setup_failure or blame.disturbance(run, base):
            return [], []
        if own.report is None or run.report is None:
            if base.shows_need or base.is_unsteady or run.process.ok:
                return [], []
            files = [*self.guarded.new_tests, *self.guarded.edits]
            is_blocked = own.report is not None or names_missed(self.new_names, run.process.output)
            return ([], files) if is_blocked and not run.process.timed_out else (files, [])
        before, now = base.outcomes or {}, run.report.outcomes
        not_its_own, unloadable = {*having(before, *FAILING), *base.flaky}, having(now, "unloadable")
        passed = [
            test
            for test, outcome in own.report.outcomes.items()
            if outcome == "passed" and not_its_own.isdisjoint(wholes_of(test))
        ]
        failed = [test for test in passed if now.get(test) == "failed"]
        ran = [test for test in failed if not names_missed(self.new_names, run.report.messages.get(test, ""))]
        # Tests inside a new source file have no place on the base at all.
        is_in_new_source = bool(
            set(self.guarded.new_tests) - {change.path for change in self.guarded.own_tests}
        )
        unseen = [
            test
            for test in passed
            if test not in now
            and test not in before
            and (is_in_new_source or unloadable.intersection(wholes_of(test)))
        ]
        return ran, [*(test for test in failed if test not in set(ran)), *unseen]


def names_missed(names: Collection[str], message: str) -> list[str]:
    """Those of them for lack of which the code complains."""
    words = {word for line in _LACKS_A_NAME.finditer(message) for word in re.findall(r"\w+", line[0])}
    return sorted(words.intersection(names))


def _added_in(trees: Trees, tree: str) -> str:
    files = read_diff(trees.patch(trees.base.tree, tree).decode(errors="replace"), is_gits=True)
    lines = (line for file in files for hunk in file.hunks for line in hunk.lines)
    return "\n".join(line[1:] for line in lines if line[:1] == "+")


def _additions(trees: Trees, tree: str, code: Sequence[Change], tests: Sequence[Change]) -> list[Change]:
    """The patch's tests, its manifests and what it newly defines, without its edits to what was there."""
    found = {change.path: change for change in tests}
    for change in code:
        if change.status == "A" or matches(change.path, registry.patterns("setup_inputs")):
            found[change.path] = change
        elif change.status == "M":
            start = (
                trees.blob_text(found[change.path].blob)
                if change.path in found
                else trees.text(trees.base.tree, change.path)
            )
            found[change.path] = replace(
                change, blob=trees.write_text(_with_definitions_of(start, trees.text(tree, change.path)))
            )
    return list(found.values())


def _with_definitions_of(old: str, new: str) -> str:
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    lines: list[str] = []
    for kind, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(
        None, before, after, False
    ).get_opcodes():
        brought = "".join(after[new_start:new_end])
        is_wanted = (kind == "insert" and defines_a_name(brought)) or _BRINGS_A_NAME.match(brought)
        lines += [brought] if is_wanted and kind != "equal" else before[old_start:old_end]
    return "".join(lines)
