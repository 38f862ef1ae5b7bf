"""Whether tests cannot load for lack of something that is no part of the task."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from tiltyard.ecosystems import registry
from tiltyard.records.contract import Contract, Goal, Snapshot
from tiltyard.referee.gates import GateRun
from tiltyard.referee.per_test import FAILING, having, is_known_failure
from tiltyard.workspace.git import Git
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.snapshot import ignored_paths

_COMPLAINT = re.compile(
    r"^.*(No module named|cannot import|Cannot find (module|package)|couldn't read|file not found for module"
    r"|no matching files).*",
    re.MULTILINE,
)
_WANTS_HISTORY = re.compile(
    r"No (names found|tags can describe)|unknown revision or path|git\W{1,4}describe.*(non-zero|failed)"
)
_OWN_NAME = re.compile(r"""^\W*name["']?\s*[=:].*""", re.MULTILINE)


def missing_modules(run: GateRun) -> list[str]:
    found = (name for each in registry.ecosystems() for name in each.missing_modules(run.process.output))
    return list(dict.fromkeys(found))


def absent_part(run: GateRun, contract: Contract, goal: Goal) -> str | None:
    """What the user has and the checkout lacks. Any other module may be one that the task is to write."""
    if contract.base and contract.base.left_history_behind and _wants_history(run, contract):
        return (
            "it needs git's tags or history, which were pruned, or not sent to a cluster. Start a local run"
        )
    unloadable = having(run.outcomes, "unloadable")
    is_blocked = any(not is_known_failure(test, contract.rules.known_failures) for test in unloadable)
    if contract.base is None or (run.ran_a_test and not is_blocked):
        return None
    names = [name for name in missing_modules(run) if not goal.mentions(name)]
    if names and (package := next(_declared(names, contract.base, run.gate.cwd), None)):
        return f"{package}, which the project depends on, is not installed"
    complaints = "\n".join(line[0] for line in _COMPLAINT.finditer(run.process.output))
    for path in ignored_paths(Path(contract.base.repo)) if complaints else ():
        stem = Path(path).name.partition(".")[0]
        if (
            stem
            and re.search(rf"""[./'"`]{re.escape(stem)}[./'"`]""", complaints)
            and not _is_provided(path, contract)
        ):
            return f"it needs {path}, which git ignores. Pass `--copy {path.rstrip('/')}`"
    return None


def unwritten_tests(run: GateRun, contract: Contract, goal: Goal) -> set[str]:
    """The files that the task is to write, where a runner reports each as a test that cannot load."""
    files = (
        test
        for test in having(run.outcomes, "unloadable")
        if matches(test, registry.patterns("test_modules"))
    )
    named = [test for test in files if goal.mentions(posixpath.basename(test))]
    if not named or contract.base is None:
        return set()
    paths = Git.private(Path(contract.base.store)).paths(
        "ls-tree", "-r", "-z", "--name-only", contract.base.tree
    )
    return {test for test in named if not any(path.endswith(test) for path in paths)}


def _wants_history(run: GateRun, contract: Contract) -> bool:
    failing = having(run.outcomes, *FAILING)
    is_excused = failing and all(is_known_failure(test, contract.rules.known_failures) for test in failing)
    return not is_excused and _WANTS_HISTORY.search(run.process.output) is not None


def _declared(names: list[str], base: Snapshot, cwd: str) -> Iterator[str]:
    git = Git.private(Path(base.store))
    paths = git.paths("ls-tree", "-r", "-z", "--name-only", base.tree)
    near = (
        path for path in paths if posixpath.dirname(path) in ("", cwd, "requirements") and "lock" not in path
    )
    manifests = (path for path in near if matches(path, registry.patterns("setup_inputs")))
    text = "\n".join(git.text("cat-file", "blob", f"{base.tree}:{path}") for path in manifests)
    text = _OWN_NAME.sub("", text).replace("_", "-")
    own = {part.partition(".")[0] for path in paths for part in path.split("/")}
    for name in names:
        mention = rf"""(^\s*|["'])(py)?{re.escape(name.replace("_", "-"))}(["'\s<>=~!\[;]|$)"""
        if name not in own and re.search(mention, text, re.IGNORECASE | re.MULTILINE):
            yield name


def _is_provided(path: str, contract: Contract) -> bool:
    """Or else it is one of those that a build or an installer makes, and says nothing by being there."""
    made = (*registry.patterns("generated"), "target/", "build/")
    return matches(path, (*contract.rules.copies, *contract.local_files, *made))
