"""`mine` from start to end: find commits, verify them, and word their tasks."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tiltyard.config.project import Project
from tiltyard.config.settings import Settings
from tiltyard.errors import UsageError
from tiltyard.ledger.run_index import new_run_id
from tiltyard.ledger.store import Ledger
from tiltyard.records.journal import BudgetExhaustedError
from tiltyard.records.runs import Decision
from tiltyard.runs.planning.contracts import freeze_contract
from tiltyard.runs.planning.limits import chosen_budget, limit_warnings
from tiltyard.runs.planning.options import ContractOptions, RunOptions
from tiltyard.runs.planning.roster import check_workers, resolve_workers
from tiltyard.runs.session import run_started
from tiltyard.runs.spending import accounted
from tiltyard.suites.mining import Mined, candidate_commits, verify
from tiltyard.suites.wording import Restater, safe_wording
from tiltyard.workspace.git import GitError
from tiltyard.workspace.snapshot import (
    explain_incomplete_clone,
    head_commit,
    is_shallow_clone,
    snapshot_of_revision,
)


@dataclass(frozen=True)
class Search:
    revisions: str = "HEAD"
    most_commits: int = 500
    most_tasks: int = 20
    restater: str | None = None
    """The SPEC of a worker that restates each message as a request."""


async def harvest(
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
    with _restating(project, ledger, settings, options, search, warn) as restater:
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
        return replace(mined, task=mined.task.model_copy(update={"task": text}))
    return replace(mined, task=None, why_not="its message is empty, or gives the fix away")


@contextlib.contextmanager
def _restating(
    project: Project,
    ledger: Ledger,
    settings: Settings,
    options: RunOptions,
    search: Search,
    warn: Callable[[str], object],
) -> Iterator[Restater | None]:
    """Restating is paid for, so it is a run of its own and shows in the costs."""
    if search.restater is None:
        yield None
        return
    (worker,) = resolve_workers([search.restater], settings)
    check_workers([worker], settings.models)
    run_id, budget = new_run_id(), chosen_budget(options.budget, settings)
    for warning in limit_warnings({"the restater": worker.spec}, settings, budget):
        warn(warning)
    contract = freeze_contract(project, settings, ContractOptions(sandbox=options.sandbox), None)
    started, cap = run_started("mine", "Restate mined tasks", project.root), settings.routing.monthly_cap
    with accounted(ledger, run_id, started, budget_usd=budget, monthly_cap=cap, payee=worker.spec) as journal:
        yield Restater(worker, settings.models, contract, journal)
        warnings = journal.overshoots()
        if refusal := journal.refusal():
            warnings.append(f"Any further tasks kept their commits' messages, since {refusal}.")
        for warning in warnings:
            warn(warning)
        reason = "The mined tasks were restated."
        ledger.append(run_id, Decision(verdict="admit", reason=reason, warnings=tuple(warnings)))
