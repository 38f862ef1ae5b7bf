"""Keeping a snapshot usable whatever becomes of the repository that it borrows from, and letting it go.

A store holds its own copy of each kept tree's files. History is only ever borrowed.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tiltyard.errors import EvidenceError
from tiltyard.records.base import fingerprint
from tiltyard.records.contract import Snapshot
from tiltyard.workspace.git import FIXED_DATE, Git, GitError, lend_objects, object_folders

_MOST_PACKS = 40
_NEIGHBOURS = 8
"""A new tree differs little from the last few, and leaves out what those already hold."""


def keep_tree(store: Path, tree: str) -> None:
    """Raises `GitError` if some of its files are gone."""
    with locked(store):
        (marks := store / "kept").mkdir(exist_ok=True)
        if not (marks / tree).exists():
            recent = sorted(marks.iterdir(), key=lambda mark: mark.stat().st_mtime)[-_NEIGHBOURS:]
            _pack(store, [tree, *(f"^{mark.name}" for mark in recent)], "--revs")
            Git.private(store).run("prune-packed")
            if len(packs := _packs(store)) > _MOST_PACKS:
                small = sorted(packs, key=lambda pack: pack.stat().st_size)[: -_MOST_PACKS // 4]
                _replace(small, _pack(store, (pack.name for pack in small), "--stdin-packs"))
        (marks / tree).touch()


def keep(snapshot: Snapshot) -> None:
    store = Path(snapshot.store)
    if snapshot.isolated or not store.is_dir():
        return
    if not all(folder.is_dir() for folder in object_folders(store / "objects")):
        lend_objects(Path(snapshot.repo), store)
    try:
        keep_tree(store, snapshot.tree)
    except GitError as error:
        if "No space left" in error.stderr:
            raise
        message = "The files that the run started from are gone: `gc` or git has removed them."
        raise EvidenceError("snapshot_gone", message, "`apply` still works, or start a new run.") from error


def revived(snapshot: Snapshot) -> Snapshot:
    """The same files, with as much of their history, tags and branches as the user still has."""
    keep(snapshot)
    if snapshot.isolated or not (store := Path(snapshot.store)).is_dir():
        return snapshot
    git, listing = Git.private(store), store / (snapshot.refs or "") / "packed-refs"
    refs = listing.read_bytes().splitlines(keepends=True) if snapshot.refs and listing.exists() else []
    head, tips = snapshot.head or snapshot.commit, [line.split()[0].decode() for line in refs]
    present = set(_resolved(git, [head, snapshot.commit, *tips]))
    if not present.issuperset([head, *tips]):
        snapshot = snapshot.model_copy(update={"left_history_behind": True})
    if head not in present or snapshot.commit not in present:
        parent = ["-p", head] if head in present else []
        commit = git.text("commit-tree", snapshot.tree, *parent, "-m", "Base", env=FIXED_DATE)
        snapshot = snapshot.model_copy(update={"commit": commit, "head": head if parent else None})
    if not present.issuperset(tips):
        left = b"".join(line for line, tip in zip(refs, tips, strict=True) if tip in present)
        (store / (name := f"ref-lists/{fingerprint(left.hex())[:24]}")).mkdir(exist_ok=True)
        (store / name / "packed-refs").write_bytes(left)
        snapshot = snapshot.model_copy(update={"refs": name})
    return snapshot


def reclaim(store: Path, needed: Collection[str], before: float) -> None:
    """Remove all that was last used before that time, but for the commits, trees and ref lists `needed`."""
    git = Git.private(store)
    trees = set(_resolved(git, (f"{name}^{{tree}}" for name in needed if "/" not in name)))
    for tree in trees:
        with contextlib.suppress(GitError):
            keep_tree(store, tree)
    with locked(store):
        for mark in store.glob("kept/*"):
            if mark.name not in trees and mark.stat().st_mtime < before:
                mark.unlink()
        _replace(_packs(store), _pack(store, (mark.name for mark in store.glob("kept/*")), "--revs"))
        for branch in (path for path in (store / "refs/heads").rglob("*") if path.is_file()):
            if branch.read_text().strip() not in needed and branch.stat().st_mtime < before:
                branch.unlink()
        for loose in store.glob("objects/??/*"):
            if loose.parent.name + loose.name not in needed and loose.stat().st_mtime < before:
                loose.unlink()
        for refs in store.glob("ref-lists/*"):
            if f"ref-lists/{refs.name}" not in needed and refs.stat().st_mtime < before:
                shutil.rmtree(refs)
        (store / "index").unlink(missing_ok=True)


@contextlib.contextmanager
def locked(store: Path) -> Iterator[None]:
    descriptor = os.open(store, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _resolved(git: Git, names: Iterable[str]) -> list[str]:
    """The ids of those that exist."""
    found = git.text("cat-file", "--batch-check=%(objectname)", stdin=_lines(names)).splitlines()
    return [line for line in found if " " not in line]


def _pack(store: Path, names: Iterable[str], how: str) -> str:
    (store / "objects/pack").mkdir(exist_ok=True)
    quickly = ("--quiet", "--window=0", "--compression=1")
    name = Git.private(store).text("pack-objects", how, *quickly, "objects/pack/pack", stdin=_lines(names))
    return f"pack-{name}"


def _packs(store: Path) -> list[Path]:
    """By their indexes, which come last and go first, so that one left half made is passed over."""
    return [index.with_suffix(".pack") for index in store.glob("objects/pack/*.idx")]


def _replace(packs: Iterable[Path], by: str) -> None:
    for pack in (each for each in packs if each.stem != by):
        for file in sorted(pack.parent.glob(f"{pack.stem}.*")):
            file.unlink()


def _lines(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()
