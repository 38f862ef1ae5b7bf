"""Turning history into tasks: commits whose tests fail before them and pass after, as running them shows."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tiltyard.attempts.refereeing import BaselineJob, RefereeJob
from tiltyard.config.project import CONFIG_NAME, Project
from tiltyard.ecosystems import registry
from tiltyard.records.base import printable
from tiltyard.records.contract import Contract, Goal
from tiltyard.records.evidence import Baseline, Findings
from tiltyard.records.journal import MemoryJournal
from tiltyard.referee.guarded import Sorter
from tiltyard.referee.new_names import new_names
from tiltyard.referee.per_test import FAILING, having
from tiltyard.referee.proving import lacks_one_of
from tiltyard.routing.profile import guess_kind
from tiltyard.suites.task_contracts import task_contract
from tiltyard.suites.tasks import SuiteTask
from tiltyard.workspace.git import Git
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.snapshot import snapshot_of_revision
from tiltyard.workspace.trees import Trees

MOST_FILES = 30
_TRAILER = re.compile(r"^([A-Za-z]+(-[A-Za-z]+)+: .*|\(cherry picked from .*)$", re.MULTILINE)


@dataclass(frozen=True)
class Commit:
    id: str
    message: str


@dataclass(frozen=True)
class Mined:
    commit: Commit
    task: SuiteTask | None = None
    fix: bytes = b""
    """The commit without its tests."""
    why_not: str = ""


def candidate_commits(project: Project, template: Contract, revisions: str, most: int) -> Iterator[Commit]:
    """Newest first: those with one parent that change not too many files, some where the gates run."""
    options = (
        "--no-renames",
        "--min-parents=1",
        "--max-parents=1",
        "--no-show-signature",
        f"--max-count={most}",
    )
    log = Git.of_user(project.root).run(
        "log", "-z", "--name-status", "--format=%x01%H%x00%B", *options, "--end-of-options", revisions, "--"
    )
    packages = {gate.cwd for gate in template.rules.gates}
    for record in log.decode(errors="surrogateescape").split("\x01")[1:]:
        commit, message, *fields = record.rstrip("\0").split("\0")
        paths = fields[1::2]
        if len(paths) <= MOST_FILES and any(
            Path(path).is_relative_to(each) for path in paths for each in packages
        ):
            yield Commit(commit, printable(_TRAILER.sub("", message).strip()))


async def verify(project: Project, template: Contract, commit: Commit) -> Mined | None:
    """By the very contract that a batch would use. None unless the commit changes code and tests."""
    with scratch_folder() as folder:
        parts = await asyncio.to_thread(_take_apart, project, template, commit, folder / "git")
        if parts is None:
            return None
        contract = await asyncio.to_thread(task_contract, project, template, parts.task, folder / "base")
        return await _try(contract, commit, parts)


@dataclass(frozen=True)
class _Parts:
    task: SuiteTask
    fix: bytes
    new_names: frozenset[str]
    has_submodules: bool


def _take_apart(project: Project, template: Contract, commit: Commit, folder: Path) -> _Parts | None:
    before, after = (snapshot_of_revision(project, revision) for revision in (f"{commit.id}^", commit.id))
    trees = Trees(before, folder)
    sorter = Sorter(trees, after.tree, template.rules)
    changes = [each for each in trees.changes(before.tree, after.tree) if each.path != CONFIG_NAME]
    tests = [each for each in changes if sorter.is_whole_test(each.path)]
    code = [each for each in changes if each not in tests]
    inline = tuple(each.path for each in code if sorter.inline_tests(each))
    if not code or not (inline or any(each.status != "D" for each in tests)):
        return None
    visible = template.visible_gates
    # A task file names gates by command alone. Any other gate stays in tiltyard.toml.
    is_plain = len({gate.cwd for gate in visible}) == 1 and not any(
        gate.junit or gate.alone for gate in visible
    )
    task = SuiteTask(
        id=commit.id[:12],
        task=commit.message,
        kind=guess_kind(commit.message),
        gates=tuple(gate.command for gate in visible) if is_plain else (),
        cwd=visible[0].cwd if is_plain else ".",
        commit=commit.id,
        tests=tuple(each.path for each in tests),
        inline_tests=inline,
    )
    without_tests = [sorter.without_inline_tests(each) if each.path in inline else each for each in code]
    fixed = trees.with_changes(before.tree, without_tests)
    sources = [each for each in without_tests if matches(each.path, registry.patterns("sources"))]
    names = frozenset(name.text for name in new_names(trees, fixed, sources))
    has_submodules = bool(trees.text(before.tree, ".gitmodules"))
    return (
        _Parts(task, trees.patch(before.tree, fixed), names, has_submodules) if fixed != before.tree else None
    )


async def _try(contract: Contract, commit: Commit, parts: _Parts) -> Mined:
    evidence = await BaselineJob(contract=contract).run(MemoryJournal())
    baseline = evidence.found
    hint = " (a commit from history is checked out without its submodules)" if parts.has_submodules else ""
    if problem := baseline.cannot_run or baseline.invalid:
        return Mined(commit, why_not=problem + hint)
    if baseline.weak:
        return Mined(commit, why_not="its tests pass without it")
    findings = await _gate(contract, baseline, parts.fix)
    if known := _unrelated_failures(baseline, findings):
        rules = contract.rules.model_copy(update={"known_failures": (*contract.rules.known_failures, *known)})
        findings = await _gate(contract.model_copy(update={"rules": rules}), baseline, parts.fix)
    if findings.status != "passed":
        why = findings.gates[-1].reason if findings.gates else findings.reason
        return Mined(commit, why_not=f"the gates do not pass with it: {why}{hint}")
    logs = b"\n".join(evidence.files.values()).decode(errors="replace")
    is_called_for = Goal(task=parts.task.task, kind=parts.task.kind or "").calls_for(parts.new_names)
    if lacks_one_of(parts.new_names, logs) and not is_called_for:
        return Mined(commit, why_not="its tests need a name that it invents, which nobody else would guess")
    return Mined(commit, parts.task.model_copy(update={"known_failures": known}), parts.fix)


async def _gate(contract: Contract, baseline: Baseline, fix: bytes) -> Findings:
    return (await RefereeJob(contract=contract, baseline=baseline, output=fix).run(MemoryJournal())).found


def _unrelated_failures(baseline: Baseline, findings: Findings) -> tuple[str, ...]:
    """Tests that fail both before and after, in a commit that does fix others."""
    reports = [gate.tests for gate in findings.gates if gate.tests]
    failed = {test for gate in baseline.gates for test in having(gate.outcomes, *FAILING)}
    if findings.status == "passed" or not any(report.fixed for report in reports):
        return ()
    return tuple(test for report in reports for test in report.still_failing if test in failed)
