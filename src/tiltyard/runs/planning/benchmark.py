"""Holding a contract to a benchmark."""

from collections.abc import Sequence
from typing import cast, get_args

from tiltyard.errors import UsageError
from tiltyard.measuring.harness import Harness, find_harness
from tiltyard.measuring.terms import BenchOptions, make_benchmark
from tiltyard.records.contract import Contract
from tiltyard.records.measuring import BenchmarkGate, Require
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.trees import Trees


def with_bench_gate(contract: Contract, options: BenchOptions, require: str, task: str) -> Contract:
    if require not in get_args(Require):
        raise UsageError(
            "bad_benchmark", f"A benchmark cannot require {require!r}.", "Use faster or no-slower."
        )
    gate = BenchmarkGate(benchmark=make_benchmark(options), require=cast(Require, require))
    protected, _ = protect_benchmark(contract, options.commands, task)
    return protected.model_copy(update={"bench": gate})


def protect_benchmark(contract: Contract, commands: Sequence[str], task: str) -> tuple[Contract, Harness]:
    """The contract with the benchmark's own files among its protected paths."""
    if contract.base is None:
        raise UsageError(
            "bad_benchmark", "A text task has no code to measure.", "Leave out --bench or --text."
        )
    with scratch_folder() as folder:
        trees = Trees(contract.base, folder / "git")
        harness = find_harness(trees, contract.base.tree, commands, contract.rules, task)
    protect = tuple(dict.fromkeys([*contract.rules.protect, *harness.patterns]))
    return contract.model_copy(
        update={"rules": contract.rules.model_copy(update={"protect": protect})}
    ), harness
