"""Starting a planned run from the command line."""

from typing import NoReturn

from tiltyard.cli.output import finish, print_json, progress, say_next, warn
from tiltyard.cli.sessions import conclude, drive_watched
from tiltyard.cli.views.run import show_run
from tiltyard.config.project import Project
from tiltyard.errors import Exit, NeedsPersonError
from tiltyard.ledger.store import Ledger
from tiltyard.runs.applying import apply_run
from tiltyard.runs.entries import RunPlan
from tiltyard.runs.loop import drive, record_baseline, refuse_unrunnable
from tiltyard.runs.session import create_run
from tiltyard.runs.state import Run


def start_run(
    plan: RunPlan,
    project: Project,
    ledger_url: str | None,
    *,
    as_json: bool,
    apply: bool = False,
    dry_run: bool = False,
) -> NoReturn:
    for warning in plan.warnings:
        warn(warning)
    with Ledger.of(project, ledger_url) as ledger:
        run_id = create_run(ledger, plan, project.root)
        progress(
            f"Run {run_id}, of the kind {plan.kind} ({plan.profile.kind_source})."
            + (" Running the gates on the base." if plan.contract.rules.gates else "")
        )
        drive_watched(ledger, run_id, record_baseline if dry_run else drive)
        run = Run.load(ledger, run_id)
        refuse_unrunnable(run.baseline)
        if dry_run:
            print_json(run.to_json()) if as_json else say_next(f"tiltyard resume {run_id}")
            finish(Exit.YES)
        if apply and run.winner and plan.contract.base:
            _apply(run, project, ledger, as_json)
        conclude(run, ledger, as_json)


def _apply(run: Run, project: Project, ledger: Ledger, as_json: bool) -> None:
    """A refusal must not hide the run that was paid for."""
    try:
        drive_watched(ledger, run.run_id, lambda session: apply_run(session, project))
    except NeedsPersonError as error:
        if as_json:
            print_json(
                {**run.to_json(), "error": {"code": error.code, "message": error.message, "fix": error.fix}}
            )
            finish(error.exit_code)
        show_run(run, ledger, with_next=False)
        raise
    run.refresh(ledger)
    progress(f"Applied the patch of {run.winner}.", "green")
