"""What a caller may ask of a run. Whatever is left out comes from tiltyard.toml."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tiltyard.judging.rubrics import RubricLike
from tiltyard.measuring.terms import BenchOptions
from tiltyard.records.contract import Gate
from tiltyard.records.workers import WorkerSpec

Workers = Mapping[str, str] | Sequence[str | WorkerSpec]
"""Specs by name, or a list of `NAME=SPEC`, of configured names and of bare specs."""


@dataclass(frozen=True, kw_only=True)
class ContractOptions:
    """Gates and setup replace the configured ones. Lists of paths and tests add to them."""

    gates: Sequence[str | Gate] = ()
    hidden_gates: Sequence[str] = ()
    hidden_files: str | None = None
    setup: Sequence[str] = ()
    copies: Sequence[str] = ()
    protect: Sequence[str] = ()
    allow: Sequence[str] = ()
    known_failures: Sequence[str] = ()
    require: str | None = None
    """The least level of proof that admits."""
    timeout: float | None = None
    sandbox: bool = True
    trust: bool = False


@dataclass(frozen=True, kw_only=True)
class RunOptions(ContractOptions):
    workers: Workers = ()
    kind: str | None = None
    needs: Sequence[str] = ()
    risk: str | None = None
    pin: Sequence[str] = ()
    exclude: Sequence[str] = ()
    deadline: float | None = None
    """Seconds from the start, after which no attempt starts."""
    worth: float | None = None
    wrong_cost: float | None = None
    text: bool = False
    """The task ends in an answer, not in a patch."""
    tournament: bool = False
    attempts: int | None = None
    concurrency: int | None = None
    judge: str | None = None
    rubric: str | None = None
    """A file."""
    criteria: RubricLike | None = None
    """A rubric itself, as `rank` takes it."""
    selector: str | None = None
    max_judge_calls: int | None = None
    judge_concurrency: int | None = None
    tests_first: bool = False
    bench: BenchOptions | None = None
    bench_require: str = "faster"
    budget: float | None = None
    executor: str | None = None
