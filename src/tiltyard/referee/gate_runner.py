"""Running all the gates that concern one patch, on each of the trees made from it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from tiltyard.records.base import Artifacts
from tiltyard.records.contract import Contract, Goal
from tiltyard.records.evidence import Baseline, GateResult
from tiltyard.referee import blame
from tiltyard.referee.gates import GateRun, cheap_first, run_gate
from tiltyard.referee.guarded import Guarded
from tiltyard.referee.neighbours import Neighbours
from tiltyard.referee.preparation import prepare_checkout
from tiltyard.referee.prepared_checkout import SetupError
from tiltyard.referee.weighing import Standard
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.trees import Change, Trees

TestsFrom = Literal["candidate", "base"]


class GateRunner:
    def __init__(
        self,
        contract: Contract,
        baseline: Baseline,
        trees: Trees,
        changes: Sequence[Change],
        files: Artifacts,
        note: Callable[[str], Awaitable[None]],
    ) -> None:
        self.contract, self.baseline, self.trees = contract, baseline, trees
        self.changes, self._files, self.note = changes, files, note
        gates = contract.rules.gates
        # A gate that fails on the base is the task itself, so no patch can steer clear of it.
        self._order = [
            index
            for index in cheap_first(gates, baseline.gates)
            if not gates[index].paths
            or baseline.gates[index].result.check != "pass"
            or any(matches(change.path, gates[index].paths) for change in changes)
        ]
        self.runs: dict[TestsFrom, dict[int, GateRun]] = {"candidate": {}, "base": {}}
        """The run that stands for each gate, by its index."""

    async def run(self, tree: str, tests_from: TestsFrom = "candidate") -> list[GateResult]:
        """Up to the first gate that does not pass."""
        results: list[GateResult] = []
        waiting = self._order
        while waiting:
            first_runs = await self._run_in_turn(tree, waiting)
            for index, first in zip(waiting, first_runs, strict=False):
                again = partial(self.run_one, tree, index)
                on_base = partial(
                    self.run_one, self.trees.base.tree, index, install_again=bool(first.setup_failure)
                )
                weight = await blame.settle(
                    first, again, on_base, self.standard(index), self.baseline.gates[index]
                )
                self.runs[tests_from][index] = weight.run
                results.append(weight.result(self._files).model_copy(update={"tests_from": tests_from}))
                if weight.check != "pass":
                    return results
            waiting = waiting[len(first_runs) :]
        return results

    async def glance(self, tree: str) -> list[GateResult]:
        """One run of each gate, for when a failure is held against nobody and needs no repeat."""
        runs = await self._run_in_turn(tree, self._order)
        pairs = zip(self._order, runs, strict=False)
        return [self.standard(index).weigh(run).result(self._files) for index, run in pairs]

    async def run_one(
        self, tree: str, index: int, company: Neighbours, *, install_again: bool = False
    ) -> GateRun:
        return (await self._run_in_turn(tree, [index], company, install_again))[0]

    def standard(self, index: int) -> Standard:
        changed = {change.path for change in self.changes}
        return Standard(self.contract.rules, self.baseline.gates[index], changed, self._allowed_source)

    async def _run_in_turn(
        self,
        tree: str,
        indices: Sequence[int],
        company: Neighbours = Neighbours.ANYONE,
        install_again: bool = False,
    ) -> list[GateRun]:
        """In one fresh checkout, after the gates whose files they may need, up to the first failure."""
        gates, on_base = self.contract.rules.gates, self.baseline.gates
        builders = [
            index for index in self._order[: self._order.index(indices[0])] if on_base[index].leaves_files
        ]
        runs: list[GateRun] = []
        opening = prepare_checkout(
            self.contract,
            tree,
            trees=self.trees,
            import_roots=self.baseline.import_roots,
            install_again=install_again,
        )
        try:
            async with opening as prepared:
                for index in (*builders, *indices):
                    what = "a hidden gate" if gates[index].hidden else gates[index].command
                    await self.note(
                        f"running {what}" + (" again, alone" if company > Neighbours.ANYONE else "")
                    )
                    run = await run_gate(
                        prepared, gates[index], fixed_ports=on_base[index].ports, company=company
                    )
                    if index in indices:
                        runs.append(run)
                        if not run.process.ok and self.standard(index).weigh(run).check != "pass":
                            break
        except SetupError as error:
            return [GateRun.stopped_by(error, gates[indices[0]], company)]
        return runs

    @cached_property
    def _allowed_source(self) -> str:
        allowed = (change.path for change in self.changes if matches(change.path, self.contract.rules.allow))
        return "\n".join(self.trees.text(self.trees.base.tree, path) for path in allowed)


@dataclass(frozen=True)
class Candidate:
    """A patch that has been through the gates, with all that it takes to learn more about it."""

    runner: GateRunner
    tree: str
    guarded: Guarded
    goal: Goal

    @property
    def trees(self) -> Trees:
        return self.runner.trees

    @property
    def changes(self) -> Sequence[Change]:
        return self.runner.changes
