"""Running all the gates that concern one patch, on each of the trees made from it."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal

from tiltyard.records.base import Artifacts
from tiltyard.records.contract import Contract
from tiltyard.records.evidence import Baseline, GateResult
from tiltyard.referee.gates import GateRun, cheap_first, run_gate
from tiltyard.referee.guarded import Guarded
from tiltyard.referee.per_test import FAILING, file_of
from tiltyard.referee.stage import SetupError, Stage, open_stage
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.trees import Change, Trees


class Gauntlet:
    def __init__(
        self,
        contract: Contract,
        baseline: Baseline,
        trees: Trees,
        changes: Sequence[Change],
        files: Artifacts,
        note: Callable[[str], Awaitable[None]],
    ) -> None:
        self._contract, self._baseline, self._trees = contract, baseline, trees
        self._files, self._note = files, note
        gates = contract.rules.gates
        # A gate that fails on the base is the task itself, so no patch can steer clear of it.
        self._order = [
            index
            for index in cheap_first(gates, baseline.gates)
            if not gates[index].paths
            or baseline.gates[index].result.check != "pass"
            or any(matches(change.path, gates[index].paths) for change in changes)
        ]
        self._own_runs: dict[int, GateRun] = {}

    async def run(
        self, tree: str, tests_from: Literal["candidate", "base"] = "candidate"
    ) -> list[GateResult]:
        """Up to the first gate that does not pass. A failure that looks like chance gets one more try."""
        results = await self._run_once(tree, tests_from)
        if results and (suspects := _possibly_flaky(results[-1])):
            place, again = len(results) - 1, await self._run_once(tree, tests_from)
            if len(again) > place and (second := again[place]).check == "pass" and second.tests:
                flaky = second.tests.model_copy(update={"flaky": suspects})
                again[place] = second.model_copy(update={"tests": flaky})
                return again
        return results

    async def proving_tests(self, guarded: Guarded) -> list[str]:
        """The candidate's tests that fail on the base's code and pass on its own."""
        if guarded.base_code_tree == self._trees.base.tree:
            return []
        await self._note("running its tests on the base")
        proving: list[str] = []
        try:
            async with self._stage(guarded.base_code_tree) as stage:
                for index, own in self._own_runs.items():
                    if not own.gate.hidden:
                        proving += self._proved_by(index, await run_gate(stage, own.gate), guarded)
        except SetupError:
            return []
        return list(dict.fromkeys(proving))

    def _proved_by(self, index: int, on_base_code: GateRun, guarded: Guarded) -> list[str]:
        base, own = self._baseline.gates[index], self._own_runs[index].outcomes
        if own is None or on_base_code.outcomes is None:
            now_fails = not base.shows_need and not on_base_code.process.ok
            return [*guarded.new_tests, *guarded.edits] if now_fails else []
        failing = {test for test, outcome in on_base_code.outcomes.items() if outcome in FAILING}
        before = base.outcomes or {}
        return [
            test
            for test, outcome in own.items()
            if outcome == "passed"
            and (test in failing or (file_of(test) in failing and test not in before))
            and before.get(test) not in FAILING
            and before.get(file_of(test)) not in FAILING
        ]

    async def _run_once(self, tree: str, tests_from: Literal["candidate", "base"]) -> list[GateResult]:
        results: list[GateResult] = []
        if not self._order:
            return results
        try:
            async with self._stage(tree) as stage:
                for index in self._order:
                    gate = self._contract.rules.gates[index]
                    await self._note("running a hidden gate" if gate.hidden else f"running {gate.command}")
                    run = await run_gate(stage, gate)
                    if tests_from == "candidate":
                        self._own_runs[index] = run
                    results.append(run.result(self._baseline.gates[index], self._contract.rules, self._files))
                    if results[-1].check != "pass":
                        break
        except SetupError as error:
            log_id = self._files.add(error.log)
            results = [GateResult(command="setup", check="fail", reason=f"failed: {error}", log_id=log_id)]
        return [result.model_copy(update={"tests_from": tests_from}) for result in results]

    def _stage(self, tree: str) -> AbstractAsyncContextManager[Stage]:
        return open_stage(self._contract, tree, trees=self._trees, import_roots=self._baseline.import_roots)


def _possibly_flaky(result: GateResult) -> tuple[str, ...]:
    tests = result.tests
    if result.check != "fail" or tests is None or tests.missing or tests.newly_skipped:
        return ()
    return tests.broken
