"""`mine`: turning history into tasks. A commit counts if its tests fail before it and pass after."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tiltyard.attempts.attempt import AttemptJob
from tiltyard.attempts.refereeing import BaselineJob, RefereeJob
from tiltyard.config.options import RunOptions
from tiltyard.config.project import CONFIG_NAME, Project
from tiltyard.config.settings import Settings
from tiltyard.ecosystems import registry
from tiltyard.errors import UsageError
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import printable
from tiltyard.records.contract import Contract, Goal
from tiltyard.records.evidence import Baseline, Findings
from tiltyard.records.journal import BudgetExhaustedError, Journal, MemoryJournal, ScopedJournal
from tiltyard.records.providers import ModelSettings
from tiltyard.records.runs import Decision
from tiltyard.records.words import listed
from tiltyard.records.workers import WorkerSpec
from tiltyard.referee.guarded import PatchSplitter
from tiltyard.referee.own_tests import names_missed
from tiltyard.referee.public_api import new_names
from tiltyard.referee.weighing import FAILING, having
from tiltyard.routing.profile import guess_kind
from tiltyard.runs.applying import RUN_TRAILER
from tiltyard.runs.lifecycle import create_run, open_session
from tiltyard.runs.planning.contracts import freeze_contract
from tiltyard.runs.planning.limits import terms_for
from tiltyard.runs.planning.workers import check_workers, resolve_workers
from tiltyard.runs.session import RunContext
from tiltyard.suites.tasks import SuiteTask, task_contract
from tiltyard.workspace.git import Git, GitError
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.snapshot import (
    explain_incomplete_clone,
    head_commit,
    is_shallow_clone,
    snapshot_of_revision,
)
from tiltyard.workspace.trees import Trees

MOST_FILES = 30
_TRAILER = re.compile(r"^([A-Za-z]+(-[A-Za-z]+)+: .*|\(cherry picked from .*)$", re.MULTILINE)
# It ends the message of a commit that Tiltyard made, and says how the work was tested.
_CREDIT = re.compile(rf"\n\nWritten by (?:.+\n)+(?=\n(?:Closes .*\n\n)?{RUN_TRAILER}: )")
_SHORTEST_LEAK = 8
_PATCH_CHARACTERS = 20_000
_RESTATE = """\
Below are a commit's message and its change. Write the request that a user could have made before the commit.
Say what is wrong or wanted, and name any public function or option that must exist afterwards.
Do not say how to implement it, and quote none of the new code. Reply with the request alone.

Message:
{message}

Change:
{patch}"""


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
    needed_names: tuple[str, ...] = ()
    """Those that the commit invents and its tests use."""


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
            yield Commit(commit, printable(_TRAILER.sub("", _CREDIT.sub("\n", message)).strip()))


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
    splitter = PatchSplitter(trees, after.tree, template.rules)
    changes = [each for each in trees.changes(before.tree, after.tree) if each.path != CONFIG_NAME]
    tests = [each for each in changes if splitter.is_whole_test(each.path)]
    code = [each for each in changes if each not in tests]
    inline = tuple(each.path for each in code if splitter.inline_tests(each))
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
    without_tests = [splitter.without_inline_tests(each) if each.path in inline else each for each in code]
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
    if not baseline.shows_need:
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
    if (invented := names_missed(parts.new_names, logs)) and not is_called_for:
        why = f"its tests need a name that it invents, which nobody else would guess: {listed(invented)}"
        return Mined(commit, why_not=why)
    task = parts.task.model_copy(update={"known_failures": known})
    return Mined(commit, task, parts.fix, needed_names=tuple(invented))


async def _gate(contract: Contract, baseline: Baseline, fix: bytes) -> Findings:
    return (await RefereeJob(contract=contract, baseline=baseline, output=fix).run(MemoryJournal())).found


def _unrelated_failures(baseline: Baseline, findings: Findings) -> tuple[str, ...]:
    """Tests that fail both before and after, in a commit that does fix others."""
    reports = [gate.tests for gate in findings.gates if gate.tests]
    failed = {test for gate in baseline.gates for test in having(gate.outcomes, *FAILING)}
    if findings.status == "passed" or not any(report.fixed for report in reports):
        return ()
    return tuple(test for report in reports for test in report.still_failing if test in failed)


@dataclass(frozen=True)
class Restater:
    worker: WorkerSpec
    models: ModelSettings
    contract: Contract
    """For a text task."""
    journal: Journal

    async def restate(self, commit_id: str, message: str, fix: bytes) -> str | None:
        prompt = _RESTATE.format(message=message, patch=fix.decode(errors="replace")[:_PATCH_CHARACTERS])
        job = AttemptJob(
            attempt_id=commit_id,
            worker=self.worker,
            prompt=prompt,
            contract=self.contract,
            models=self.models,
        )
        evidence = await job.run(ScopedJournal(self.journal, commit_id))
        answer = evidence.found.output_id if evidence.found.status == "passed" else None
        return evidence.files[answer].decode() if answer else None


def safe_wording(restated: str | None, message: str, fix: bytes) -> str | None:
    """The fullest of the restatement, the message and its subject that leaks nothing."""
    texts = (restated, message, message.partition("\n")[0])
    return next((text for text in texts if text and not leaks(text, fix)), None)


def leaks(text: str, fix: bytes) -> bool:
    """Whether the text quotes a line of code that the fix adds. Prose and signatures may be quoted."""
    lines = fix.decode(errors="replace").splitlines()
    existing = {_squeezed(line[1:]) for line in lines if line[:1] in ("-", " ")}
    added = (line[1:].strip() for line in lines if line.startswith("+") and not line.startswith("+++"))
    code = (
        line
        for line in added
        if re.search(r"[=(\[]|^return ", line) and not re.match(r"[#*/-]|def |class ", line)
    )
    quoted = _squeezed(text)
    return any(
        len(line) >= _SHORTEST_LEAK and line not in existing and line in quoted
        for line in map(_squeezed, code)
    )


def _squeezed(text: str) -> str:
    return "".join(text.split())


@dataclass(frozen=True)
class Search:
    revisions: str = "HEAD"
    most_commits: int = 500
    most_tasks: int = 20
    restater: str | None = None
    """The SPEC of a worker that restates each message as a request."""


async def mine_tasks(
    project: Project,
    ledger: Ledger,
    options: RunOptions,
    search: Search,
    on_each: Callable[[Mined], object],
    warn: Callable[[str], object] = lambda _: None,
) -> None:
    settings = project.settings(trust=options.trust, ignore_untrusted=bool(options.gates))
    template = freeze_contract(
        project, settings, options, snapshot_of_revision(project, head_commit(project))
    )
    if not template.rules.gates:
        raise UsageError(
            "no_gate", "Mining needs the command that runs the tests.", "Pass --gate, or run `tiltyard init`."
        )
    try:
        commits = list(candidate_commits(project, template, search.revisions, search.most_commits))
    except GitError as error:
        is_missing = "promisor" in error.stderr or "fetch" in error.stderr
        fix = "Name a revision or a range, such as v1.0..main."
        fix += (
            " This clone is shallow: `git fetch --unshallow` brings the rest."
            if is_shallow_clone(project)
            else ""
        )
        refusal = explain_incomplete_clone(project, error) if is_missing else None
        raise refusal or UsageError("unknown_revision", error.stderr, fix) from error
    found = 0
    async with _restating(project, ledger, settings, options, search, warn) as restater:
        for commit in commits:
            if (mined := await verify(project, template, commit)) is None:
                continue
            on_each(mined := await _worded(mined, restater))
            if (found := found + bool(mined.task)) == search.most_tasks:
                break


async def _worded(mined: Mined, restater: Restater | None) -> Mined:
    if mined.task is None:
        return mined
    restated = None
    if restater:
        with contextlib.suppress(BudgetExhaustedError):
            restated = await restater.restate(mined.task.id, mined.commit.message, mined.fix)
    if text := safe_wording(restated, mined.commit.message, mined.fix):
        if unsaid := [name for name in mined.needed_names if not Goal(task=text).mentions(name)]:
            text += f"\n\nUse these names for what you add: {', '.join(unsaid)}."
        return replace(mined, task=mined.task.model_copy(update={"task": text}))
    return replace(mined, task=None, why_not="its message is empty, or gives the fix away")


@contextlib.asynccontextmanager
async def _restating(
    project: Project,
    ledger: Ledger,
    settings: Settings,
    options: RunOptions,
    search: Search,
    warn: Callable[[str], object],
) -> AsyncIterator[Restater | None]:
    """Restating is paid for, so it is a run of its own and shows in the costs."""
    if search.restater is None:
        yield None
        return
    (worker,) = resolve_workers([search.restater], settings)
    check_workers([worker], settings.models)
    terms = terms_for({"the restater": worker.spec}, settings, options)
    for warning in terms.warnings:
        warn(warning)
    contract = freeze_contract(project, settings, RunOptions(sandbox=options.sandbox), None)
    run_id = create_run(ledger, "mine", project.root, terms, title="Restate mined tasks")
    async with open_session(RunContext(ledger), run_id) as session:
        yield Restater(worker, settings.models, contract, session.journal)
        refusal = session.journal.refusal()
        stopped = (f"Any further tasks kept their commits' messages, since {refusal}.",) if refusal else ()
        decision = Decision(verdict="admit", reason="The mined tasks were restated.", warnings=stopped)
        for warning in session.conclude(decision).warnings:
            if warning not in terms.warnings:
                warn(warning)
