"""The only code that writes to the user's repository: their files, a commit, or a branch."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from tiltyard.errors import NeedsPersonError, UsageError
from tiltyard.workspace.git import Git, GitError, nul_separated
from tiltyard.workspace.trees import Change, Trees

_LINK_MODE = "120000"


def write_changes(trees: Trees, repo: Path, current: str, target: str) -> None:
    """Take the working files from the tree `current` to `target`: wholly, or not at all."""
    changes = trees.changes(current, target)
    git = trees.git.using(index=trees.new_index(), work_tree=repo)
    patch = trees.patch(current, target)
    try:
        git.run("apply", "--check", "--whitespace=nowarn", stdin=patch)
    except GitError as error:
        message = f"The patch was not applied: {error.stderr}"
        raise NeedsPersonError("apply_refused", message, "Move that file aside, and apply again.") from error
    with _interrupts_deferred():
        try:
            git.run("apply", "--whitespace=nowarn", stdin=patch)
        except GitError as error:
            _restore(git, repo, current, changes)
            message = f"The patch could not be written, and your files are as they were: {error.stderr}"
            raise NeedsPersonError("apply_refused", message, "Remove the cause, and apply again.") from error


def refuse_uncommitted(repo: Path, paths: Sequence[str], edited: Sequence[str] | None = None) -> None:
    """A commit of these paths must hold the patch and nothing else. `edited` stands in for git's status."""
    if mixed := _uncommitted(repo, paths, edited):
        raise NeedsPersonError(
            "apply_refused",
            f"These files have uncommitted changes, or are in a submodule: {', '.join(mixed)}.",
            "Commit your changes first, or apply without --commit.",
        )


def _uncommitted(repo: Path, paths: Sequence[str], edited: Sequence[str] | None = None) -> list[str]:
    status = ("status", "--porcelain", "-z", "--no-renames", "-uall")
    dirty = {entry[3:] for entry in Git.of_user(repo).paths(*status)} if edited is None else set(edited)
    nested = {path for path in paths if any((repo / up / ".git").exists() for up in Path(path).parents[:-1])}
    return sorted(dirty.intersection(paths) | nested)


def commit_paths(repo: Path, paths: Sequence[str], message: str) -> str:
    """Commit as the user would, hooks included. Whatever else they have staged stays staged."""
    user, listed = Git.of_user(repo), ("--pathspec-from-file=-", "--pathspec-file-nul")
    try:
        user.run("add", "--all", "--force", *listed, stdin=nul_separated(paths))
        user.run("commit", "--only", "--message", message, *listed, stdin=nul_separated(paths))
    except GitError as error:
        problem = f"The patch is applied, but git would not commit it: {error.stderr}"
        raise NeedsPersonError("commit_failed", problem, "Commit it yourself.") from error
    return user.text("rev-parse", "HEAD")


def create_branch(trees: Trees, repo: Path, name: str, *, start: str, target: str, message: str) -> str:
    """A new branch with the change from `start` to `target` on top of HEAD. No file or index is touched."""
    user = Git.of_user(repo).using(index=trees.new_index())
    if name.startswith("-") or user.text_or_none("check-ref-format", f"refs/heads/{name}") is None:
        raise UsageError("bad_branch", f"{name!r} is not a valid branch name.", "Choose another.")
    if user.text_or_none("rev-parse", "--verify", "--quiet", f"refs/heads/{name}"):
        raise UsageError("bad_branch", f"The branch {name} already exists.", "Choose another name.")
    user.run("read-tree", "HEAD")
    changes = trees.changes(start, target)
    if _uncommitted(repo, [change.path for change in changes]):
        _stage_patch(user, trees.patch(start, target))
    else:
        _stage_files(user, trees, changes)
    commit = user.text("commit-tree", user.text("write-tree"), "-p", "HEAD", "-m", message)
    user.run("branch", name, commit)
    return commit


def _stage_patch(user: Git, patch: bytes) -> None:
    try:
        user.run("apply", "--cached", "--whitespace=nowarn", stdin=patch)
    except GitError as error:
        problem = f"The patch builds on changes that are not committed: {error.stderr}"
        raise NeedsPersonError("apply_refused", problem, "Commit them, or apply without --branch.") from error


def _stage_files(user: Git, trees: Trees, changes: Sequence[Change]) -> None:
    """As `git add` would: a patch is of the working files, which line endings and filters can set apart."""
    entries = []
    for change in sorted(changes, key=lambda change: change.status != "D"):
        blob = change.blob
        if change.status != "D":
            conversion = "--no-filters" if change.mode == _LINK_MODE else f"--path={change.path}"
            content = trees.git.run("cat-file", "blob", blob)
            blob = user.text("hash-object", "-w", "--stdin", conversion, stdin=content)
        entries.append(f"{change.mode} {blob}\t{change.path}")
    user.run("update-index", "--add", "--replace", "-z", "--index-info", stdin=nul_separated(entries))


def _restore(git: Git, repo: Path, tree: str, changes: list[Change]) -> None:
    for change in changes:
        if change.status == "A":
            with contextlib.suppress(OSError):
                (repo / change.path).unlink()
    git.run("read-tree", tree)
    for change in changes:
        if change.status != "A":
            with contextlib.suppress(GitError):
                git.run("checkout-index", "--force", "--", change.path)


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if caught:
        os.kill(os.getpid(), signal.SIGINT)
