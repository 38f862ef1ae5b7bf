"""Noticing that applied work has since been reverted in git."""

import contextlib
import re
from pathlib import Path

from tiltyard.config.project import Project
from tiltyard.errors import TiltyardError
from tiltyard.ledger.run_index import list_runs
from tiltyard.ledger.schema import runs
from tiltyard.ledger.store import Ledger
from tiltyard.records.runs import Applied
from tiltyard.runs.learning.feedback import give_feedback
from tiltyard.runs.state import Run
from tiltyard.workspace.git import Git
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.snapshot import snapshot_of_revision
from tiltyard.workspace.trees import Trees

COMMITS_SEARCHED = 1000
RUNS_SEARCHED = 500
_REVERT = re.compile(r"^This reverts commit ([0-9a-f]{40,64})", re.MULTILINE)


def notice_reverts(ledger: Ledger, repo: Path) -> list[str]:
    """Returns the runs newly found reverted. Each revert is looked into once."""
    if not (repo / ".git").exists():
        return []
    messages = Git.of_user(repo).text_or_none(
        "log", f"--max-count={COMMITS_SEARCHED}", "--no-show-signature", "--format=%B"
    )
    reverted, name = set(_REVERT.findall(messages or "")), f"reverts:{repo}"
    if not (fresh := reverted - set((ledger.cached(name) or "").split())):
        return []
    rows = list_runs(
        ledger, runs.c.repo == str(repo), runs.c.review.in_(("accepted", "corrected")), limit=RUNS_SEARCHED
    )
    standing, found = [Run.load(ledger, row.run_id) for row in rows], []
    for commit in sorted(fresh) if standing else ():
        # The reverted commit may be missing from a shallow clone.
        with contextlib.suppress(TiltyardError):
            if run := _run_behind(ledger, repo, commit, standing):
                give_feedback(ledger, run.run_id, person="git", review="reverted")
                standing.remove(run)
                found.append(run.run_id)
    ledger.cache(name, " ".join(sorted(reverted)))
    return found


def _run_behind(ledger: Ledger, repo: Path, commit: str, candidates: list[Run]) -> Run | None:
    """The run that made this commit, or whose patch the user committed in it."""
    project = Project(repo, is_repo=True)
    with scratch_folder() as folder:
        after = Trees(snapshot_of_revision(project, commit), folder / "after")
        before = Trees(snapshot_of_revision(project, f"{commit}^"), folder / "before")
        changed = {change.path for change in after.changes(before.base.tree, after.base.tree)}
        for run in candidates:
            applied = run.latest(Applied)
            if applied and applied.attempt_id and changed.issuperset(applied.paths):
                patch = ledger.artifact(run.attempt(applied.attempt_id).output_id or "")
                if applied.commit == commit or (after.contains(patch) and not before.contains(patch)):
                    return run
    return None
