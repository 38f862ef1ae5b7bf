"""Flags that several commands share, declared once, and handed to a command as one value."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from tiltyard.cli import bench_options as bench
from tiltyard.cli import options as flags
from tiltyard.cli.output import TrustOption

if TYPE_CHECKING:
    from tiltyard.measuring.terms import BenchOptions
    from tiltyard.runs.planning.options import RunOptions

T = TypeVar("T")


def with_flags(**groups: Callable[..., object]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Typer sees a group's own parameters in place of the named one, which then gets the group's result."""
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(command)
        def gathered(**given: Any) -> T:
            values = {name: groups[name](**{key: given.pop(key) for key in members[name]}) for name in groups}
            return command(**given, **values)

        parameters = [
            each.replace(kind=each.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for each in members.get(name, {name: own}).values()
        ]
        gathered.__dict__["__signature__"] = inspect.Signature(parameters)
        gathered.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathered

    return decorate


def checkout_flags(
    setup: flags.SetupOption = None,
    copies: flags.CopyOption = None,
    protect: flags.ProtectOption = None,
    allow: flags.AllowOption = None,
    no_sandbox: flags.NoSandboxOption = False,
    executor: flags.ExecutorOption = None,
    trust: TrustOption = False,
) -> "RunOptions":
    from tiltyard.runs.planning.options import RunOptions

    return RunOptions(
        setup=setup or (),
        copies=copies or (),
        protect=protect or (),
        allow=allow or (),
        sandbox=not no_sandbox,
        executor=executor,
        trust=trust,
    )


@with_flags(checkout=checkout_flags)
def attempt_flags(
    *,
    workers: flags.WorkerOption = None,
    budget: flags.BudgetOption = None,
    timeout: flags.TimeoutOption = None,
    concurrency: flags.ConcurrencyOption = None,
    gates: flags.GateOption = None,
    hidden_gates: flags.HiddenGateOption = None,
    hidden_files: flags.HiddenFilesOption = None,
    known_failures: flags.KnownFailureOption = None,
    checkout: "RunOptions",
) -> "RunOptions":
    return replace(
        checkout,
        workers=workers or (),
        budget=budget,
        timeout=timeout,
        concurrency=concurrency,
        gates=gates or (),
        hidden_gates=hidden_gates or (),
        hidden_files=hidden_files,
        known_failures=known_failures or (),
    )


def bench_flags(
    commands: bench.BenchOption = None,
    metric: bench.MetricOption = None,
    min_effect: bench.MinEffectOption = 0.02,
    guardrails: bench.GuardrailOption = None,
    build: bench.BuildOption = None,
    warmup: bench.WarmupOption = 1,
    seconds: bench.BenchSecondsOption = 600,
) -> "BenchOptions":
    from tiltyard.measuring.terms import BenchOptions

    return BenchOptions(
        commands=commands or (),
        metric=metric,
        min_effect=min_effect,
        guardrails=guardrails or (),
        build=build or (),
        warmup=warmup,
        seconds=seconds,
    )
