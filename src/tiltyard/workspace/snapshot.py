"""Freezing a project's files into Tiltyard's own git directory. The user's repository is only read."""

import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from tiltyard.config.project import Project
from tiltyard.errors import UsageError
from tiltyard.records.base import fingerprint, printable
from tiltyard.records.contract import Snapshot
from tiltyard.workspace.git import FIXED_DATE, Git, GitError, create_git_dir, nul_separated
from tiltyard.workspace.keeping import keep_tree, locked
from tiltyard.workspace.patterns import excluding, generated_files
from tiltyard.workspace.swapping import undo_if_interrupted

_UNTRACKED_SECRETS = (".env", ".env.local", ".env.*.local", ".env.production")
_SUBMODULE_MODE = "160000"


def head_commit(project: Project) -> str:
    if not project.is_repo:
        fix = "Run it inside a repository, or start one with `git init` and a first commit."
        raise UsageError("no_repo", f"{project.root} is not in a git repository.", fix)
    user = Git.of_user(project.root)
    if head := user.text_or_none("rev-parse", "--verify", "--quiet", "HEAD^{commit}"):
        return head
    try:
        user.run("rev-parse", "--git-dir")
    except GitError as error:
        raise UsageError("no_repo", f"Git cannot read {project.root}.", error.stderr) from error
    fix = "Make a first commit: `git add -A && git commit -m start`."
    raise UsageError("no_commits", f"{project.root} has no commits.", fix)


def take_snapshot(project: Project) -> Snapshot:
    """The working files byte for byte: uncommitted and untracked ones too, submodules as plain folders."""
    head = head_commit(project)
    undo_if_interrupted(project.root)
    store = open_store(project, head)
    try:
        tree = _write_working_tree(
            project.root, store, _listed_files(project.root) or _working_files(project.root)
        )
    except GitError:
        # The remembered index can name objects that the user's `git gc` has since dropped, and a
        # listed path may no longer be a file.
        (store / "index").unlink(missing_ok=True)
        tree = _write_working_tree(project.root, store, _working_files(project.root))
    git = Git.private(store)
    commit = head
    if git.text("rev-parse", f"{head}^{{tree}}") != tree:
        commit = git.text("commit-tree", tree, "-p", head, "-m", "Uncommitted changes", env=FIXED_DATE)
    branch = Git.of_user(project.root).text_or_none("symbolic-ref", "--quiet", "HEAD")
    return Snapshot(
        repo=str(project.root),
        store=str(store),
        commit=commit,
        tree=tree,
        head=head,
        branch=branch if branch and branch == printable(branch) else None,
        refs=_keep_refs(project, store),
    )


def snapshot_of_revision(project: Project, revision: str) -> Snapshot:
    user = Git.of_user(project.root)
    commit = user.text_or_none(
        "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
    )
    if commit is None:
        fix = "Name a branch, tag or commit of this repository; fetch it first if need be."
        raise UsageError("unknown_revision", f"Git knows no commit {revision!r}.", fix)
    _fetch_missing_files(project, commit)
    tree, store = user.text("rev-parse", f"{commit}^{{tree}}"), open_store(project, commit)
    return Snapshot(
        repo=str(project.root), store=str(store), commit=commit, tree=tree, refs=_keep_refs(project, store)
    )


def explain_incomplete_clone(project: Project, error: GitError) -> UsageError | None:
    if not _is_partial_clone(project):
        return None
    return UsageError(
        "partial_clone",
        f"This is a partial clone, and git could not fetch the rest: {error.stderr.splitlines()[0]}",
        "Make the remote reachable, or use a full clone.",
    )


def is_shallow_clone(project: Project) -> bool:
    return Git.of_user(project.root).text("rev-parse", "--is-shallow-repository") == "true"


def _is_partial_clone(project: Project) -> bool:
    keys = r"^(remote\..*\.promisor|extensions\.partialclone)$"
    return bool(Git.of_user(project.root).text_or_none("config", "--get-regexp", keys))


def _fetch_missing_files(project: Project, commit: str) -> None:
    """Only the user's git can fetch what a partial clone lacks. A diff has it do so in one request."""
    if _is_partial_clone(project):
        user = Git.of_user(project.root)
        try:
            nothing = user.text("hash-object", "-t", "tree", "--stdin")
            user.run("diff-tree", "-r", "--shortstat", nothing, commit, env={"GIT_TERMINAL_PROMPT": "0"})
        except GitError as error:
            raise explain_incomplete_clone(project, error) or error from error


def _keep_refs(project: Project, store: Path) -> str:
    """The user's tags and branches as they are now, in the form of git's `packed-refs`."""
    sorts = ("refs/heads", "refs/remotes", "refs/tags")
    listing = Git.of_user(project.root).run("for-each-ref", "--format=%(objectname) %(refname)", *sorts)
    name = f"ref-lists/{hashlib.sha256(listing).hexdigest()[:24]}"
    if not (store / name).exists():
        with appearing_whole(store / name) as building:
            (building / "packed-refs").write_bytes(listing)
    return name


def ignored_paths(repo: Path) -> list[str]:
    """A folder that holds nothing else is one entry, and ends in a slash."""
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return (
        [path for path in Git.of_user(repo).paths(*listing) if printable(path) == path]
        if repo.is_dir()
        else []
    )


def pack_tree(snapshot: Snapshot) -> bytes:
    """The snapshot's files without any history, for `unpack_tree`."""
    git = Git.private(Path(snapshot.store))
    return git.run("pack-objects", "--revs", "--stdout", "--quiet", stdin=f"{snapshot.tree}\n".encode())


def unpack_tree(snapshot: Snapshot, pack: bytes, store: Path) -> Snapshot:
    """Rebuild the snapshot in a new store that holds its tree alone, so that no later commit can leak."""
    if not store.exists():
        with appearing_whole(store) as building:
            create_git_dir(building, like=snapshot.tree)
            Git.private(building).run("index-pack", "--stdin", stdin=pack)
    commit = Git.private(store).text("commit-tree", snapshot.tree, "-m", "Base", env=FIXED_DATE)
    no_history = {"head": None, "branch": None, "refs": None, "left_history_behind": bool(snapshot.head)}
    return snapshot.model_copy(update={"store": str(store), "commit": commit, "isolated": True, **no_history})


def isolate(project: Project, snapshot: Snapshot, store: Path | None = None) -> Snapshot:
    return unpack_tree(
        snapshot, pack_tree(snapshot), store or project.open_state() / "isolated" / snapshot.tree
    )


def open_store(project: Project, any_commit: str) -> Path:
    """One store per repository, since $TILTYARD_HOME can serve several."""
    common = (project.root / Git.of_user(project.root).text("rev-parse", "--git-common-dir")).resolve()
    store = project.open_state() / "git" / fingerprint(str(project.root))[:12]
    if not store.exists():
        with appearing_whole(store) as building:
            create_git_dir(building, like=any_commit, borrows=[common / "objects"])
    if (common / "shallow").exists():
        shutil.copyfile(common / "shallow", store / "shallow")
    return store


@contextlib.contextmanager
def appearing_whole(folder: Path) -> Iterator[Path]:
    """Others see the folder complete or not at all. If one of them makes it first, theirs stands."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    building = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        yield building
        with contextlib.suppress(OSError):
            building.rename(folder)
    finally:
        shutil.rmtree(building, ignore_errors=True)


def _write_working_tree(root: Path, store: Path, files: Iterable[str]) -> str:
    present = set(files)
    with locked(store), tempfile.TemporaryDirectory(dir=store) as folder:
        # The last snapshot's index lets git skip the files that have not changed.
        index = Path(folder, "index")
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(store / "index", index)
        git = Git.private(store).using(index=index, work_tree=root)
        known = set(git.paths("ls-files", "-z"))
        if gone := known - present:
            git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_separated(gone))
        if fresh := sorted({*git.paths("diff-files", "--name-only", "-z"), *(present - known)}):
            git.run("update-index", "--add", "--remove", "-z", "--stdin", stdin=nul_separated(fresh))
        tree = git.text("write-tree")
        index.replace(store / "index")
    keep_tree(store, tree)
    return tree


def _listed_files(root: Path) -> list[str]:
    """As git lists them, which saves a look at each. Empty if some are repositories of their own."""
    git, excluded = Git.of_user(root), excluding([*generated_files(), *_UNTRACKED_SECRETS])
    tracked, others = (
        git.paths("ls-files", "-z", "--stage"),
        git.paths("ls-files", "-z", "--others", "--exclude-standard", *excluded),
    )
    if any(entry.startswith(_SUBMODULE_MODE) for entry in tracked) or any(
        path.endswith("/") for path in others
    ):
        return []
    return [*(entry.partition("\t")[2] for entry in tracked), *others]


def _working_files(root: Path) -> Iterator[str]:
    @cache
    def is_real_folder(relative: str) -> bool:
        parent = relative.rpartition("/")[0]
        return not relative or (not (root / relative).is_symlink() and is_real_folder(parent))

    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for path in Git.of_user(root).paths(*listing, *excluding([*generated_files(), *_UNTRACKED_SECRETS])):
        try:
            mode = os.lstat(f"{root}/{path}").st_mode
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISDIR(mode) and (root / path / ".git").exists():
            yield from (f"{path.rstrip('/')}/{inner}" for inner in _working_files(root / path))
        elif (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and is_real_folder(path.rpartition("/")[0]):
            yield path
