"""Refereeing work that was made elsewhere: the working files, or branches. It spends nothing.

A check is a task whose attempts are given, so it is decided, shown and applied as any other.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tiltyard.config.options import RunOptions
from tiltyard.config.project import CONFIG_NAME, Project, parse_settings
from tiltyard.config.settings import Settings
from tiltyard.config.trust import is_trusted, set_aside, untrusted
from tiltyard.ecosystems.registry import patterns
from tiltyard.errors import UsageError
from tiltyard.ledger.run_index import new_run_id
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Artifacts, fingerprint, printable
from tiltyard.records.contract import Gate, Snapshot, in_folder
from tiltyard.records.words import listed
from tiltyard.routing.lessons import Taught
from tiltyard.routing.profile import profile_task
from tiltyard.runs.entries import RunPlan, Start, Wave
from tiltyard.runs.lifecycle import create_run
from tiltyard.runs.planning.contracts import conventions_here, freeze_contract, with_bench_gate
from tiltyard.runs.planning.workers import checked_kind
from tiltyard.workspace.git import Git
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.sandbox import confinement_warnings
from tiltyard.workspace.snapshot import head_commit, is_shallow_clone, snapshot_of_revision, take_snapshot
from tiltyard.workspace.trees import PatchConflictError, Trees

WORKING_FILES = "working-files"
MOST_REVISIONS = 32
_USUAL_DEFAULTS = ("main", "master", "trunk", "develop")


class NothingToCheckError(UsageError):
    def __init__(self, why: str) -> None:
        super().__init__(
            "nothing_to_check",
            why,
            "Say where the work began with --base REV, or name the branch that holds it.",
        )


@dataclass(frozen=True)
class CheckPlan:
    plan: RunPlan
    patches: dict[str, bytes]
    """Against the base, by the name that was typed."""
    author: str | None
    description: str


@dataclass(frozen=True)
class _Work:
    name: str
    files: Snapshot
    fork: str
    """The commit from which it began."""


def plan_check(
    revisions: Sequence[str], project: Project, options: RunOptions, *, task: str = "", by: str | None = None
) -> CheckPlan:
    _refuse_misuse(revisions, by)
    head_commit(project)
    works = [_revision(project, name, options.base) for name in dict.fromkeys(revisions)]
    works = works or [_working_files(project, by or WORKING_FILES, options.base)]
    base = snapshot_of_revision(project, options.base or _newest(project, [each.fork for each in works]))
    with scratch_folder() as folder:
        trees = Trees(base, folder / "git")
        own = _own_settings(project)
        settings, warnings = _settings(
            project, trees.read(base.tree, CONFIG_NAME) if own is None else own, options
        )
        if own is None and _has_edited_settings(project, trees):
            warnings.append(
                f"{CONFIG_NAME} is edited and not trusted, so the base's settings apply. "
                "If the edit is yours, run `tiltyard trust`."
            )
        patches = {each.name: _patch(project, trees, each, own) for each in works}
        changed = {change.path for each in works for change in trees.changes(base.tree, each.files.tree)}
    if not any(patches.values()):
        began = options.base or f"{base.commit[:10]}, where it left the default branch"
        raise NothingToCheckError(f"There is no change in {listed(list(patches))} since {began}.")
    task = printable(task.strip()) or _story(project, works)
    contract = freeze_contract(project, _with_gates(project, settings, options, changed), options, base)
    if options.bench:
        contract = with_bench_gate(contract, options.bench, options.bench_require, task)
    kind = options.kind and checked_kind(options.kind)
    profile = profile_task(task, settings.routing.kinds, lambda path: False, kind=kind)
    plan = RunPlan(
        task=task,
        kind=profile.kind,
        profile=profile,
        workers=(),
        contract=contract,
        routing=settings.routing,
        tournament=True,
        concurrency=options.concurrency or settings.run.concurrency,
        warnings=(*warnings, *confinement_warnings(contract.sandbox)),
    )
    commands = listed([f"`{gate.command}`" for gate in contract.visible_gates]) or "the hidden gates"
    setup = listed([f"`{command}`" for command in contract.rules.setup])
    how = f"{commands}, after the setup {setup}" if setup else commands
    return CheckPlan(
        plan, patches, by, f"Checking {listed(list(patches))} against {base.commit[:10]}, with {how}."
    )


def create_check(ledger: Ledger, project: Project, check: CheckPlan) -> str:
    files, run_id = Artifacts(), new_run_id()
    starts = tuple(
        Start(
            attempt_id=f"a{number}",
            worker=name,
            prompt_id=files.add(check.plan.task),
            patch_id=files.add(patch),
            author=check.author if check.author and _is_news(ledger, run_id, check.author, patch) else None,
        )
        for number, (name, patch) in enumerate(check.patches.items(), 1)
    )
    wave = Wave(starts=starts, reason=check.description)
    return create_run(ledger, "task", project.root, check.plan, wave, files=files, run_id=run_id)


def _is_news(ledger: Ledger, run_id: str, author: str, patch: bytes) -> bool:
    """One piece of work teaches the router once, however often it is checked."""
    earlier = ledger.cached(name := f"checked:{fingerprint([author, patch.hex()])}")
    if not patch or earlier == run_id or (earlier and ledger.entries(earlier, Taught)):
        return False
    ledger.cache(name, run_id)
    return True


def _refuse_misuse(revisions: Sequence[str], by: str | None) -> None:
    if len(revisions) > MOST_REVISIONS:
        message = f"There are {len(revisions)} revisions, and the limit is {MOST_REVISIONS}."
        raise UsageError("too_many_revisions", message, "Check them in groups.")
    if by is not None and not re.fullmatch(r"\w[\w.+-]{0,63}", by):
        raise UsageError("bad_worker", f"{by!r} is not a worker's name.", "Give it as tiltyard.toml does.")


# Where the work began.


def _working_files(project: Project, name: str, base: str | None) -> _Work:
    files, head = take_snapshot(project), head_commit(project)
    is_uncommitted = files.commit != head and _has_changes_beside_settings(files)
    return _Work(name, files, head if is_uncommitted and not base else _fork(project, head, base))


def _has_changes_beside_settings(files: Snapshot) -> bool:
    changed = Git.private(Path(files.store)).paths(
        "diff-tree", "-r", "-z", "--name-only", f"{files.commit}^", files.commit
    )
    return changed != [CONFIG_NAME]


def _revision(project: Project, name: str, base: str | None) -> _Work:
    files = snapshot_of_revision(project, name)
    return _Work(printable(name), files, _fork(project, files.commit, base))


def _fork(project: Project, commit: str, base: str | None) -> str:
    """The merge base. On the default branch itself, that is the last commit that was pushed."""
    git = Git.of_user(project.root)
    others = [snapshot_of_revision(project, base).commit] if base else _default_branches(git)
    if forks := {other: fork for other in others if (fork := git.text_or_none("merge-base", commit, other))}:
        is_merged = any(other.startswith("refs/remotes/") and fork == commit for other, fork in forks.items())
        return commit if is_merged else _newest(project, sorted({*forks.values()} - {commit}) or [commit])
    fix = (
        "Fetch the history: `git fetch --unshallow`."
        if is_shallow_clone(project)
        else "Name it with --base REV."
    )
    raise UsageError("no_base", f"Git cannot tell from which commit {commit[:10]} began.", fix)


def _default_branches(git: Git) -> list[str]:
    """The default branch, here and on the remote."""
    named = git.text_or_none("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD") or ""
    configured = git.text_or_none("config", "init.defaultBranch")
    for name in filter(None, (named.removeprefix("refs/remotes/origin/"), configured, *_USUAL_DEFAULTS)):
        refs = (f"refs/heads/{name}", f"refs/remotes/origin/{name}")
        if found := [
            ref for ref in git.text("for-each-ref", "--format=%(refname)", *refs).split() if ref in refs
        ]:
            return found
    return []


def _newest(project: Project, commits: Sequence[str]) -> str:
    if len(set(commits)) == 1:
        return commits[0]
    return Git.of_user(project.root).text("merge-base", "--independent", *commits).split()[0]


def _patch(project: Project, trees: Trees, work: _Work, own_settings: bytes | None) -> bytes:
    """What it changed since it began, carried over to the base. The referee reports one that conflicts."""
    began = trees.base if work.fork == trees.base.commit else snapshot_of_revision(project, work.fork)
    changes = trees.changes(began.tree, work.files.tree)
    tree, others = work.files.tree, [change for change in changes if change.path != CONFIG_NAME]
    if others != changes and own_settings is not None and trees.read(tree, CONFIG_NAME) == own_settings:
        tree = trees.with_changes(began.tree, others)
    patch = trees.patch(began.tree, tree)
    try:
        return patch if began is trees.base else trees.patch(trees.base.tree, trees.apply(patch, merge=True))
    except PatchConflictError:
        return patch


def _story(project: Project, works: Sequence[_Work]) -> str:
    """The subjects of the commits stand in for a task."""
    git, log = Git.of_user(project.root), ("log", "--reverse", "-20", "--no-show-signature", "--format=%s")
    ranges = (f"{each.fork}..{each.files.head or each.files.commit}" for each in works)
    subjects = dict.fromkeys(line for each in ranges for line in git.text(*log, each).splitlines())
    return printable("\n".join(subjects)) or "Uncommitted changes"


# What it is held to.


def _own_settings(project: Project) -> bytes | None:
    """A file that the user has trusted as it is, or that git does not track, is no part of the work.

    Otherwise the base's settings apply, so that work cannot choose its own gates.
    """
    if not (path := project.config_path).is_file():
        return None
    content, git = path.read_bytes(), Git.of_user(project.root)
    return content if is_trusted(path, content) or not git.text("ls-files", "--", CONFIG_NAME) else None


def _has_edited_settings(project: Project, trees: Trees) -> bool:
    path = project.config_path
    return path.is_file() and path.read_bytes() != trees.read(trees.base.tree, CONFIG_NAME)


def _settings(project: Project, content: bytes | None, options: RunOptions) -> tuple[Settings, list[str]]:
    path = project.config_path
    settings = parse_settings(content or b"", path)
    if options.trust or settings == settings.harmless_part() or is_trusted(path, content or b""):
        return settings, []
    if settings.referee.gates and not options.gates:
        raise untrusted(path)
    return settings.harmless_part(), [set_aside(path)]


def _with_gates(project: Project, settings: Settings, options: RunOptions, changed: set[str]) -> Settings:
    """With none given or configured, those that `init` would propose."""
    if options.gates or settings.referee.gates:
        return settings
    # What the user has installed may lack a dependency that the work adds.
    has_new_needs = any(matches(path, patterns("setup_inputs")) for path in changed)
    installed = () if has_new_needs else (*options.copies, *settings.referee.copies)
    found, cwd = conventions_here(project, installed)
    if not (found.gates or options.hidden_gates or options.hidden_files or settings.referee.hidden_files):
        fix = 'Say how they run, as in --gate "make test".'
        raise UsageError("no_gates", f"No tests were found in {project.root / cwd}.", fix)
    proposed = {
        "gates": tuple(Gate(command=command, cwd=cwd) for command in found.gates),
        "setup": settings.referee.setup or tuple(in_folder(command, cwd) for command in found.setup),
    }
    return settings.model_copy(update={"referee": settings.referee.model_copy(update=proposed)})
