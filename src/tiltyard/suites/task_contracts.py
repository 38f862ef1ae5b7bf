"""The contract for one task of a suite."""

from pathlib import Path

from tiltyard.config.project import Project
from tiltyard.errors import UsageError
from tiltyard.records.contract import Contract, Gate, HiddenFile, Snapshot
from tiltyard.suites.tasks import SuiteTask
from tiltyard.workspace.git import Git, GitError
from tiltyard.workspace.snapshot import isolate, snapshot_of_revision


def task_contract(project: Project, template: Contract, task: SuiteTask) -> Contract:
    """A mined task's base holds one tree and no history, and all its gates are hidden."""
    rules, base, hidden_files = template.rules, template.base, template.hidden_files
    gates = tuple(Gate(command=command) for command in task.gates) or rules.gates
    if task.commit:
        base = isolate(project, snapshot_of_revision(project, task.base or f"{task.commit}^"))
        hidden_files = tests_of(snapshot_of_revision(project, task.commit), task.tests)
        gates = tuple(gate.model_copy(update={"hidden": True}) for gate in gates)
    elif task.base:
        base = snapshot_of_revision(project, task.base)
    amended = {
        "gates": gates,
        "protect": (*rules.protect, *task.protect),
        "allow": (*rules.allow, *task.allow),
        "known_failures": (*rules.known_failures, *task.known_failures),
    }
    return template.model_copy(
        update={"base": base, "rules": rules.model_copy(update=amended), "hidden_files": hidden_files}
    )


def tests_of(solved: Snapshot, paths: tuple[str, ...]) -> tuple[HiddenFile, ...]:
    git = Git.private(Path(solved.store))

    def read(path: str) -> HiddenFile:
        try:
            mode, _, blob = git.text("ls-tree", solved.tree, "--", path).split()[:3]
            return HiddenFile(
                path=path, content=git.run("cat-file", "blob", blob), executable=mode == "100755"
            )
        except (GitError, ValueError) as error:
            message = f"The commit {solved.commit[:10]} has no file {path}."
            raise UsageError("bad_task", message, "Mine the tasks again.") from error

    return tuple(map(read, paths))
