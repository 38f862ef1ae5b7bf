"""Running one attempt's new tests against another attempt's code."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tiltyard.records.base import printable
from tiltyard.records.evidence import GateResult
from tiltyard.records.proof import CrossTest
from tiltyard.records.words import listed
from tiltyard.referee.examination import Referee
from tiltyard.referee.gate_runner import Candidate, GateRunner
from tiltyard.referee.gates import GateRun
from tiltyard.referee.guarded import PatchSplitter, is_test_material
from tiltyard.referee.own_tests import try_on_base
from tiltyard.referee.public_api import new_names, reword, translation
from tiltyard.referee.weighing import having
from tiltyard.workspace.trees import Change, Trees

_CANNOT_LOAD = re.compile(
    r"ImportError|ModuleNotFoundError|SyntaxError|NameError|module '[\w.]+' has no attribute"
    r"|Cannot find module|is not a (function|constructor)|does not provide an export"
    r"|could not compile|\[build failed\]"
)


@dataclass(frozen=True)
class _SplitPatch:
    tree: str
    splitter: PatchSplitter
    tests: list[Change]
    """Whole files, and the base's source files with this patch's tests inside."""
    code: list[Change]


async def cross_test(
    referee: Referee,
    trees: Trees,
    tests_from: bytes,
    code_from: bytes,
    proving: Sequence[str] | None,
    *,
    with_own_code: bool,
) -> CrossTest | None:
    """None if the author wrote no tests. `proving` are those known to fail on the base, if any were tried.

    `with_own_code` adds the other's code to the author's. That tree is tested, and never delivered.
    """
    author = await asyncio.to_thread(_parts, referee, trees, tests_from)
    if not author.tests:
        return None
    other = await asyncio.to_thread(_parts, referee, trees, code_from)
    if with_own_code:
        other = await asyncio.to_thread(_joined, referee, trees, other, author)
    tests, renames, unmatched = await asyncio.to_thread(_in_their_words, trees, author, other)
    if unmatched:
        reason = f"the tests use {listed(unmatched)}, for which the other has no one clear counterpart"
        return CrossTest(check="invalid", reason=printable(reason))
    changes = await asyncio.to_thread(_merged, trees, other, tests)
    tree = await asyncio.to_thread(trees.with_changes, trees.base.tree, changes)
    visible = referee.contract.rules.model_copy(update={"gates": referee.contract.visible_gates})
    contract = referee.contract.model_copy(update={"rules": visible})
    on_base = tuple(gate for gate in referee.baseline.gates if not gate.result.hidden)
    baseline = referee.baseline.model_copy(update={"gates": on_base})
    runner = GateRunner(contract, baseline, trees, changes, referee.files, referee.note)
    # Tests that their own author did not pass are held against nobody, so they need no repeat.
    if proving is None and any(result.check != "pass" for result in await runner.glance(tree)):
        return CrossTest(check="invalid", reason="its author did not pass the gates either")
    if not (results := await runner.run(tree)):
        return CrossTest(check="invalid", reason="no visible gate runs them")
    found = _outcome(results[-1], [*runner.runs["candidate"].values()][-1])
    supporting = list(proving or ())
    if found.check == "pass" and proving is None:
        guarded = await asyncio.to_thread(PatchSplitter(trees, tree, visible, on_base).guarded, changes)
        supporting = (await try_on_base(Candidate(runner, tree, guarded, referee.goal))).proving
    ran = _that_passed(supporting, runner, renames) if found.check == "pass" else ()
    return found.model_copy(update={"supporting": ran, "renamed": tuple(renames.items())})


def _outcome(result: GateResult, run: GateRun) -> CrossTest:
    """Only a test that ran and failed is a disagreement."""
    if result.check != "fail":
        reason = "passed" if result.check == "pass" else printable(f"`{result.command}` {result.reason}")
        return CrossTest(check=result.check, reason=reason, log_id=result.log_id)
    failing: tuple[str, ...] = ()
    if run.report and result.tests:
        failed, messages = having(run.report.outcomes, "failed"), run.report.messages
        failing = tuple(
            test
            for test in (*result.tests.broken, *result.tests.still_failing)
            if test in failed and not _CANNOT_LOAD.search(messages.get(test, ""))
        )
    has_run = (
        bool(failing) if run.report else not (run.setup_failure or _CANNOT_LOAD.search(run.process.output))
    )
    if not has_run:
        return CrossTest(
            check="invalid", reason="they could not run on the other's code", log_id=result.log_id
        )
    reason = printable(f"`{result.command}` {result.reason}")
    return CrossTest(check="fail", reason=reason, failing=failing, log_id=result.log_id)


def _that_passed(tests: Sequence[str], runner: GateRunner, renames: dict[str, str]) -> tuple[str, ...]:
    """A test may be skipped with one patch and not with another. With no report, a file stands for it."""
    runs = runner.runs["candidate"].values()
    passed = {test for run in runs for test in having(run.outcomes, "passed")}
    is_unreported = any(run.outcomes is None for run in runs)
    return tuple(
        test
        for test in tests
        if reword(test, renames) in passed or test in passed or (is_unreported and "::" not in test)
    )


def _parts(referee: Referee, trees: Trees, patch: bytes) -> _SplitPatch:
    rules, tree = referee.contract.rules, trees.apply(patch)
    splitter = PatchSplitter(trees, tree, rules, referee.baseline.gates)
    tests, code = list[Change](), list[Change]()
    for change in trees.changes(trees.base.tree, tree):
        if change.path in referee.contract.frozen_tests:
            code.append(change)
        elif is_test_material(change.path, rules):
            tests.append(change)
        else:
            tests += filter(None, [inline := splitter.inline_tests(change)])
            code.append(splitter.without_inline_tests(change) if inline else change)
    return _SplitPatch(tree, splitter, tests, code)


def _joined(referee: Referee, trees: Trees, first: _SplitPatch, second: _SplitPatch) -> _SplitPatch:
    tree = trees.with_changes(trees.base.tree, [*first.code, *second.code])
    return _parts(referee, trees, trees.patch(trees.base.tree, tree))


def _merged(trees: Trees, other: _SplitPatch, tests: Sequence[Change]) -> list[Change]:
    changes = {change.path: change for change in other.code}
    for test in tests:
        source = changes.get(test.path)
        if source is None:
            changes[test.path] = test
        elif source.status != "D":
            changes[test.path] = other.splitter.with_tests_from(source, trees.blob_text(test.blob))
    return list(changes.values())


def _in_their_words(
    trees: Trees, author: _SplitPatch, other: _SplitPatch
) -> tuple[list[Change], dict[str, str], list[str]]:
    sources = {each: "" if each.status == "D" else trees.blob_text(each.blob) for each in author.tests}
    own, theirs = (
        new_names(trees, trees.with_changes(trees.base.tree, side.code), side.code)
        for side in (author, other)
    )
    renames, unmatched = translation("\n".join(sources.values()), own, theirs)
    tests = [
        replace(change, blob=trees.write_text(reword(source, renames))) if renames and source else change
        for change, source in sources.items()
    ]
    return tests, renames, unmatched
