"""From a patch or an answer to the referee's findings."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tiltyard.records.base import Artifacts, printable
from tiltyard.records.contract import Contract, Goal
from tiltyard.records.evidence import Baseline, FileChange, Findings, GateResult, Status
from tiltyard.records.words import listed
from tiltyard.referee import blame
from tiltyard.referee.agreement import code_change
from tiltyard.referee.gate_runner import Candidate, GateRunner
from tiltyard.referee.gates import run_gate
from tiltyard.referee.guarded import Guarded, PatchSplitter, protected_edits
from tiltyard.referee.own_tests import with_proving_tests
from tiltyard.referee.preparation import prepare_checkout
from tiltyard.referee.public_api import with_api_changes
from tiltyard.referee.python_environment import removed_but_imported
from tiltyard.referee.runner_detection import with_runner_detection
from tiltyard.referee.weighing import Standard, Weight, lost_titles
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.trees import Change, PatchConflictError, Trees

Inquiry = Callable[[Candidate, Findings], Awaitable[Findings]]
"""Adds one sort of evidence to the findings on a patch, whether or not it passed the gates."""
INQUIRIES: tuple[Inquiry, ...] = (with_proving_tests, with_api_changes, with_runner_detection)
"""In order. What one adds through `Findings.with_step` is stored, counted in the proof, and shown."""

_SUBMODULE_MODE = "160000"
_FILE_STATUS: dict[str, Literal["added", "deleted"]] = {"A": "added", "D": "deleted"}


@dataclass
class Referee:
    contract: Contract
    baseline: Baseline
    note: Callable[[str], Awaitable[None]]
    goal: Goal = field(default_factory=Goal)
    files: Artifacts = field(default_factory=Artifacts)
    """The gates' logs."""

    async def examine(self, output: bytes) -> Findings:
        """`output` is a patch against the contract's base, or the answer to a text task."""
        if self.contract.base is None:
            return await self._examine_answer(output.decode(errors="replace"))
        if not output:
            return Findings(status="failed", reason="changed nothing")
        with scratch_folder() as folder:
            trees = Trees(self.contract.base, folder / "git")
            try:
                tree = await asyncio.to_thread(trees.apply, output)
            except PatchConflictError as error:
                return Findings(status="failed", reason=f"its patch does not apply: {error}")
            findings = await self._examine_tree(trees, tree)
        if findings.fixes or (not findings.gates and findings.status != "passed"):
            return findings
        change = await asyncio.to_thread(code_change, output.decode(errors="replace"), self.contract.rules)
        return findings.model_copy(update={"changes_code": bool(change)})

    async def _examine_answer(self, answer: str) -> Findings:
        if not answer.strip():
            return Findings(status="failed", reason="gave no answer")
        results: list[GateResult] = []
        async with prepare_checkout(self.contract) as prepared:
            for gate in self.contract.rules.gates:
                run = await run_gate(prepared, gate, answer=answer)
                cause = blame.disturbance(run, None)
                weight = Weight(run, "invalid", cause) if cause else Standard(self.contract.rules).weigh(run)
                results.append(weight.result(self.files))
                if results[-1].check != "pass":
                    break
        status, reason = _status_of(results, otherwise="answered")
        return Findings(status=status, reason=reason, gates=tuple(results))

    async def _examine_tree(self, trees: Trees, tree: str) -> Findings:
        changes = await asyncio.to_thread(trees.changes, trees.base.tree, tree)
        files = await asyncio.to_thread(_file_changes, trees, tree, changes)
        if refusal := self._refusal(changes):
            return refusal.model_copy(update={"files": files})
        guarded = await asyncio.to_thread(self._split, trees, tree, changes)
        runner = GateRunner(self.contract, self.baseline, trees, changes, self.files, self.note)
        candidate = Candidate(runner, tree, guarded, self.goal)
        findings = (await self._run_gates(candidate)).model_copy(update={"files": files})
        for inquire in INQUIRIES:
            findings = await inquire(candidate, findings)
        return findings

    def _refusal(self, changes: Sequence[Change]) -> Findings | None:
        """For a patch that is not worth a gate's run."""
        if protected := tuple(map(printable, protected_edits(changes, self.contract.rules))):
            reason = f"touched the protected {listed(protected)}"
            return Findings(status="disqualified", reason=reason, protected_edits=protected)
        blobs = {change.path: change.blob for change in changes}
        frozen = self.contract.frozen_tests
        if edited := tuple(path for path, blob in frozen.items() if blobs.get(path) != blob):
            reason = f"changed the approved {listed(edited)}"
            return Findings(status="disqualified", reason=reason, protected_edits=edited)
        if not changes or any(change.mode == _SUBMODULE_MODE for change in changes):
            return Findings(status="failed", reason="changed no file that can be tested")
        return None

    def _split(self, trees: Trees, tree: str, changes: Sequence[Change]) -> Guarded:
        splitter = PatchSplitter(trees, tree, self.contract.rules, self.baseline.gates)
        return splitter.guarded(changes, self.contract.frozen_tests)

    async def _run_gates(self, candidate: Candidate) -> Findings:
        """On the patch as it is, and then, if it touches what tests it, with the base's tests."""
        runner, trees, guarded = candidate.runner, candidate.trees, candidate.guarded
        results = await runner.run(candidate.tree)
        status, reason = _status_of(results, otherwise="no gate applies to it")
        if status == "passed" and self._must_face_base_tests(guarded, results):
            restored = await asyncio.to_thread(trees.with_changes, trees.base.tree, guarded.base_tests)
            under_base = await runner.run(restored, tests_from="base")
            results += under_base
            status, reason = _under_base_tests(under_base, guarded, reason)
            if status == "passed" and (lost := _replaced_tests(runner)):
                status, reason = "needs_review", f"removes or renames {listed(lost)}"
        if status == "passed" and (
            borrowed := await asyncio.to_thread(
                removed_but_imported, trees, candidate.tree, candidate.changes, self.baseline.import_roots
            )
        ):
            status = "invalid"
            reason = f"it removes {listed(borrowed)}, so the gates imported the installed project's copy"
        fixes = await self._fixes(candidate, results) if status == "passed" else []
        doubted = guarded.edits or guarded.new_tests
        return Findings(
            status=status,
            reason=printable(reason),
            gates=tuple(results),
            guarded_edits=tuple(map(printable, doubted if status == "needs_review" else guarded.edits)),
            fixes=tuple(map(printable, fixes)),
            has_tests=any(each.path not in self.contract.frozen_tests for each in guarded.own_tests),
        )

    async def _fixes(self, candidate: Candidate, results: Sequence[GateResult]) -> list[str]:
        """A test that the patch was allowed to rewrite counts only if it passes as the base has it."""
        rules, trees, changes = self.contract.rules, candidate.trees, candidate.changes
        if self.contract.frozen_tests:
            return list(self.contract.frozen_tests)
        fixed = _fixed(results, self.baseline)
        if not (fixed and any(matches(change.path, rules.allow) for change in changes)):
            return fixed
        allowing_nothing = rules.model_copy(update={"allow": ()})
        strict = PatchSplitter(trees, candidate.tree, allowing_nothing, self.baseline.gates)
        guarded = await asyncio.to_thread(strict.guarded, changes)
        if not any(matches(path, rules.allow) for path in (*guarded.edits, *guarded.new_tests)):
            return fixed
        restored = await asyncio.to_thread(trees.with_changes, trees.base.tree, guarded.base_tests)
        return _fixed(await candidate.runner.glance(restored), self.baseline)

    def _must_face_base_tests(self, guarded: Guarded, results: Sequence[GateResult]) -> bool:
        """A new test file can make an old test pass by patching the code as it is imported."""
        fixed_some = any(
            result.tests and (result.tests.fixed or result.tests.retitled) for result in results
        ) or any(
            # With no report to say, a gate that failed may have had old tests fail, unless it awaited these.
            gate.shows_need
            and gate.outcomes is None
            and not any(path in gate.result.command for path in guarded.new_tests)
            for gate in self.baseline.gates
        )
        return bool(guarded.edits or (guarded.new_tests and (fixed_some or self.contract.frozen_tests)))


def _fixed(results: Sequence[GateResult], baseline: Baseline) -> list[str]:
    """What fails on the base, and passes in the last run of its gate."""
    needed = {gate.result.command for gate in baseline.gates if gate.shows_need}
    # The tests of a gate that awaited them are the worker's own.
    awaited = {gate.result.command for gate in baseline.gates if gate.awaits_tests}
    found = list[str]()
    for result in {each.command: each for each in results if each.command not in awaited}.values():
        tests = result.tests.fixed if result.tests else ()
        if tests or (result.check == "pass" and result.command in needed):
            found += ["a hidden gate"] if result.hidden else tests or [f"`{result.command}`"]
    return list(dict.fromkeys(found))


def _status_of(results: Sequence[GateResult], otherwise: str) -> tuple[Status, str]:
    if not results:
        return "passed", otherwise
    last = results[-1]
    if last.check == "pass":
        fixed = [
            test for result in results if result.tests and not result.hidden for test in result.tests.fixed
        ]
        return "passed", f"passed every gate, and fixed {listed(fixed)}" if fixed else "passed every gate"
    hidden = "a hidden gate gave no valid result" if last.check == "invalid" else "a hidden gate failed"
    reason = hidden if last.hidden else f"`{last.command}` {last.reason}"
    return "invalid" if last.check == "invalid" else "failed", reason


def _under_base_tests(results: Sequence[GateResult], guarded: Guarded, reason: str) -> tuple[Status, str]:
    status, why = _status_of(results, otherwise=reason)
    if status == "failed":
        edits = listed(guarded.edits or guarded.new_tests)
        return "needs_review", f"passes only with its own edits to {edits}; without them {why}"
    return status, reason if status == "passed" else why


def _replaced_tests(runner: GateRunner) -> list[str]:
    """A title may follow the code. One that differs between two runs of the same code was edited away."""
    own, under_base = runner.runs["candidate"], runner.runs["base"]
    return [
        test
        for index, run in under_base.items()
        for test in lost_titles(run.outcomes or {}, own[index].outcomes or {})
        if not run.gate.hidden and not runner.standard(index).is_excused(run.gate, test)
    ]


def _file_changes(trees: Trees, tree: str, changes: Sequence[Change]) -> tuple[FileChange, ...]:
    counts = trees.line_counts(trees.base.tree, tree)
    return tuple(
        FileChange(
            path=printable(change.path),
            status=_FILE_STATUS.get(change.status, "modified"),
            lines_added=counts[change.path][0],
            lines_removed=counts[change.path][1],
        )
        for change in changes
    )
