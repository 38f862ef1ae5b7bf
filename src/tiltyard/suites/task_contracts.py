"""The contract for one task of a suite."""

from pathlib import Path
from typing import Literal

from tiltyard.config.project import Project
from tiltyard.errors import UsageError
from tiltyard.records.contract import Contract, Gate, HiddenFile, Snapshot
from tiltyard.runs.planning.contracts import check_rules
from tiltyard.suites.tasks import SuiteTask
from tiltyard.workspace.git import Git
from tiltyard.workspace.snapshot import isolate, snapshot_of_revision


def task_contract(
    project: Project, template: Contract, task: SuiteTask, store: Path | None = None
) -> Contract:
    """A mined task's base holds one tree and no history, and all its gates are hidden.

    That base is kept in the state folder, or else in `store`.
    """
    rules, base, hidden_files = template.rules, template.base, template.hidden_files
    own_gates = (Gate(command=command, cwd=task.cwd) for command in task.gates)
    gates = (*own_gates, *(gate for gate in rules.gates if gate.hidden or not task.gates))
    if task.commit:
        before = snapshot_of_revision(project, task.base or f"{task.commit}^")
        solved = snapshot_of_revision(project, task.commit)
        base = isolate(project, before, store)
        hidden_files += tuple(_as_solved(before, solved, path, "whole") for path in task.tests)
        hidden_files += tuple(_as_solved(before, solved, path, "tests") for path in task.inline_tests)
        gates = tuple(gate.model_copy(update={"hidden": True}) for gate in gates)
    elif task.base:
        base = snapshot_of_revision(project, task.base)
    amended = {
        "gates": gates,
        "protect": (*rules.protect, *task.protect),
        "allow": (*rules.allow, *task.allow),
        "known_failures": (*rules.known_failures, *task.known_failures),
    }
    check_rules(rules := rules.model_copy(update=amended))
    return template.model_copy(update={"base": base, "rules": rules, "hidden_files": hidden_files})


def live_contract(template: Contract, task: SuiteTask, contract: Contract) -> Contract | None:
    """The task as a live run would have it, with no hidden gate. None if that is what it is already."""
    if contract.base is None or contract.visible_gates == contract.rules.gates:
        return None
    gates = tuple(Gate(command=command, cwd=task.cwd) for command in task.gates) or template.visible_gates
    rules = contract.rules.model_copy(update={"gates": gates})
    return contract.model_copy(update={"rules": rules, "hidden_files": ()})


def _as_solved(before: Snapshot, solved: Snapshot, path: str, how: Literal["whole", "tests"]) -> HiddenFile:
    git = Git.private(Path(solved.store))
    found, earlier = (
        git.text("--literal-pathspecs", "ls-tree", side.tree, "--", path).split() for side in (solved, before)
    )
    if found[1:2] == ["blob"]:
        content = git.run("cat-file", "blob", found[2])
        return HiddenFile(path=path, content=content, executable=found[0] == "100755", how=how)
    if earlier:
        return HiddenFile(path=path, content=b"", how="remove")
    raise UsageError(
        "bad_task", f"The commit {solved.commit[:10]} has no file {path}.", "Mine the tasks again."
    )
