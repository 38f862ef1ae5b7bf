"""From a goal and options to a frozen plan. All that can be refused is refused before anything is spent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast, get_args

from tiltyard.config.options import MOST_ATTEMPTS, BenchOptions, CampaignOptions, RunOptions
from tiltyard.config.project import Project
from tiltyard.config.settings import JudgeSettings
from tiltyard.errors import UsageError
from tiltyard.executors.protocol import load_executor
from tiltyard.measuring.terms import make_benchmark
from tiltyard.optimize.state import Campaign
from tiltyard.records.base import printable
from tiltyard.records.workers import WorkerSpec
from tiltyard.runs.entries import RunPlan, Strategy
from tiltyard.runs.planning.contracts import protect_benchmark
from tiltyard.runs.planning.limits import limit_warnings
from tiltyard.runs.planning.plan import plan_run, settings_for
from tiltyard.runs.planning.workers import check_workers, resolve_workers
from tiltyard.workspace.snapshot import head_commit

KIND = "optimize"
NO_GATE = "There is no gate, so nothing checks that a faster program is still right. Add one with --gate."


def plan_optimization(
    goal: str, project: Project, options: RunOptions, wanted: CampaignOptions
) -> tuple[RunPlan, Campaign]:
    benchmark, strategies = (
        make_benchmark(options.bench or BenchOptions()),
        _strategies(wanted.strategies or ["assigned"]),
    )
    ideas = tuple(dict.fromkeys(printable(idea.strip()) for idea in wanted.ideas if idea.strip()))
    if len(ideas) >= MOST_ATTEMPTS:
        raise UsageError("bad_ideas", f"There are {len(ideas)} ideas.", f"Give fewer than {MOST_ATTEMPTS}.")
    head_commit(project)
    plan = plan_run(goal, project, replace(options, kind=KIND, bench=None))
    contract, harness = protect_benchmark(plan.contract, benchmark.workloads, goal)
    warnings = [*plan.warnings, *([] if contract.rules.gates else [NO_GATE])]
    if ideas and "assigned" not in strategies:
        warnings.append("Only the `assigned` strategy hands out ideas, so --idea has no effect.")
    planner = _planner(wanted.planner, plan, project, options)
    if planner and planner not in plan.workers:
        settings, _ = settings_for(project, options)
        warnings += limit_warnings({"the planner": planner.spec}, settings, plan.budget_usd)
    campaign = Campaign(
        benchmark=benchmark,
        strategies=strategies,
        ideas=ideas,
        planner=planner,
        profile=wanted.profile,
        width=max(wanted.attempts, len(plan.workers)),
        rounds=wanted.rounds,
        patience=wanted.patience,
        seconds=wanted.seconds,
        pivot_overlap=wanted.pivot_overlap,
        protected=tuple(map(printable, harness.protected)),
        program=tuple(map(printable, harness.program)),
    )
    changes = {"contract": contract, "judge": JudgeSettings(), "warnings": tuple(warnings)}
    return plan.model_copy(update=changes), campaign


def _strategies(given: Sequence[str]) -> tuple[Strategy, ...]:
    names = tuple(dict.fromkeys(name.strip() for text in given for name in text.split(",")))
    if unknown := [name for name in names if name not in get_args(Strategy)]:
        fix = f"Use {', '.join(get_args(Strategy))}, or several with commas between."
        raise UsageError("bad_strategy", f"There is no strategy {unknown[0]!r}.", fix)
    return cast(tuple[Strategy, ...], names)


def _planner(named: str | None, plan: RunPlan, project: Project, options: RunOptions) -> WorkerSpec | None:
    """A shell command may not read its prompt at all, so it plans only when it is named."""
    if named is None:
        return next((worker for worker in plan.workers if worker.scheme != "cmd"), None)
    if taking_part := next((worker for worker in plan.workers if worker.name == named), None):
        return taking_part
    settings, _ = settings_for(project, replace(options, workers=[named]))
    (planner,) = resolve_workers([named], settings)
    check_workers([planner], plan.models, here=load_executor(plan.executor).is_local, root=project.root)
    return planner
