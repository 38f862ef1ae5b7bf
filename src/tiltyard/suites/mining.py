"""Turning history into tasks: commits whose tests fail before them and pass after, as running them shows."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tiltyard.attempts.refereeing import BaselineJob, RefereeJob
from tiltyard.config.project import CONFIG_NAME, Project
from tiltyard.records.base import printable
from tiltyard.records.contract import Contract
from tiltyard.records.evidence import Baseline, Findings
from tiltyard.records.journal import MemoryJournal
from tiltyard.referee.guarded import is_test_file
from tiltyard.referee.per_test import FAILING
from tiltyard.routing.profile import guess_kind
from tiltyard.suites.task_contracts import tests_of
from tiltyard.suites.tasks import SuiteTask
from tiltyard.workspace.git import Git
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.snapshot import snapshot_of_revision
from tiltyard.workspace.trees import Trees

MOST_FILES = 30
_TRAILER = re.compile(r"^([A-Za-z]+(-[A-Za-z]+)+: .*|\(cherry picked from .*)$", re.MULTILINE)


@dataclass(frozen=True)
class Commit:
    id: str
    message: str
    tests: tuple[str, ...]


@dataclass(frozen=True)
class Mined:
    commit: Commit
    task: SuiteTask | None = None
    fix: bytes = b""
    """The commit without its tests."""
    why_not: str = ""


def candidate_commits(project: Project, template: Contract, revisions: str, most: int) -> Iterator[Commit]:
    """Newest first: those with one parent that change both tests and other files, and not too many."""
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
    for record in log.decode(errors="surrogateescape").split("\x01")[1:]:
        commit, message, *fields = record.rstrip("\0").split("\0")
        statuses = dict(zip(fields[1::2], (status.strip() for status in fields[::2]), strict=False))
        tests = [path for path in statuses if is_test_file(path, template.rules)]
        kept = tuple(path for path in tests if statuses[path] != "D")
        if kept and len(tests) < len(statuses) <= MOST_FILES:
            yield Commit(commit, printable(_TRAILER.sub("", message).strip()), kept)


async def verify(project: Project, template: Contract, commit: Commit) -> Mined:
    contract, fix = await asyncio.to_thread(_as_task, project, template, commit)
    baseline = (await BaselineJob(contract=contract).run(MemoryJournal())).found
    if problem := baseline.cannot_run or baseline.invalid:
        return Mined(commit, why_not=problem)
    if baseline.weak:
        return Mined(commit, why_not="its tests pass without it")
    findings = await _gate(contract, baseline, fix)
    if known := _unrelated_failures(baseline, findings):
        rules = contract.rules.model_copy(update={"known_failures": (*contract.rules.known_failures, *known)})
        findings = await _gate(contract.model_copy(update={"rules": rules}), baseline, fix)
    if findings.status != "passed":
        why = findings.gates[-1].reason if findings.gates else findings.reason
        return Mined(commit, why_not=f"the gates do not pass with it: {why}")
    task = SuiteTask(
        id=commit.id[:12],
        task=commit.message,
        kind=guess_kind(commit.message),
        gates=tuple(gate.command for gate in template.rules.gates) if _all_at_root(template) else (),
        known_failures=known,
        commit=commit.id,
        tests=commit.tests,
    )
    return Mined(commit, task, fix)


def _as_task(project: Project, template: Contract, commit: Commit) -> tuple[Contract, bytes]:
    before, after = (snapshot_of_revision(project, revision) for revision in (f"{commit.id}^", commit.id))
    with scratch_folder() as folder:
        trees = Trees(before, folder / "git")
        changes = (each for each in trees.changes(before.tree, after.tree) if each.path != CONFIG_NAME)
        code = [each for each in changes if not is_test_file(each.path, template.rules)]
        fix = trees.patch(before.tree, trees.with_changes(before.tree, code))
    gates = tuple(gate.model_copy(update={"hidden": True}) for gate in template.rules.gates)
    rules = template.rules.model_copy(update={"gates": gates})
    hidden_files = tests_of(after, commit.tests)
    return template.model_copy(update={"base": before, "rules": rules, "hidden_files": hidden_files}), fix


async def _gate(contract: Contract, baseline: Baseline, fix: bytes) -> Findings:
    return (await RefereeJob(contract=contract, baseline=baseline, output=fix).run(MemoryJournal())).found


def _unrelated_failures(baseline: Baseline, findings: Findings) -> tuple[str, ...]:
    """Tests that fail both before and after, in a commit that does fix others."""
    reports = [gate.tests for gate in findings.gates if gate.tests]
    failed = {
        test
        for gate in baseline.gates
        for test, outcome in (gate.outcomes or {}).items()
        if outcome in FAILING
    }
    if findings.status == "passed" or not any(report.fixed for report in reports):
        return ()
    return tuple(test for report in reports for test in report.still_failing if test in failed)


def _all_at_root(template: Contract) -> bool:
    """A task file names gates by command alone. Any other gate stays in tiltyard.toml."""
    return all(gate.cwd == "." and not gate.junit for gate in template.rules.gates)
