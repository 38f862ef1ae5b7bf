"""A checkout: a repository of its own, outside the user's, that borrows objects and has no remote."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tiltyard.records.words import listed
from tiltyard.workspace.git import GitError, create_git_dir, nul_separated, object_folders
from tiltyard.workspace.patterns import exactly, excluding, generated_files, matches
from tiltyard.workspace.trees import Trees

LARGEST_PATCH_BYTES = 32 << 20
MOST_CHANGED_FILES = 10_000
LARGE_BINARY_BYTES = 1 << 20
LARGEST_NEW_BINARY_BYTES = 8 << 20
_SECOND = 1_000_000_000


class CaptureError(Exception):
    """What the worker left cannot be turned into a patch."""


@dataclass(frozen=True)
class Capture:
    tree: str
    remarks: tuple[str, ...] = ()
    """On what was left out of it, or deserves a look."""


class Checkout:
    def __init__(self, trees: Trees, path: Path, index: Path) -> None:
        """`index` describes the files that are already there, if any are."""
        path.mkdir(parents=True, exist_ok=True)
        self.trees = trees
        self.path = path.resolve()
        self.provided: set[str] = set()
        """Paths that setup, the copy list or a build put here. They are no part of a patch."""
        self._set_up: dict[str, bytes | None] = {}
        self._index = index
        # A worker can make its own .git run commands, so Tiltyard never uses that one.
        self._git = trees.git.using(index=index, work_tree=self.path)

    @property
    def borrowed_folders(self) -> tuple[Path, ...]:
        return () if self.trees.base.isolated else tuple(object_folders(self.trees.git_dir / "objects"))

    def tracked(self, *globs: str) -> list[str]:
        return self._git.paths("ls-files", "-z", "--", *globs)

    def untracked(self) -> list[str]:
        """Ignored ones too. A folder with nothing tracked in it is one entry."""
        return [path.rstrip("/") for path in self._git.paths("ls-files", "-z", "--others", "--directory")]

    def modified(self) -> list[str]:
        return self._git.paths("ls-files", "-z", "--modified")

    def differences(self, tree: str) -> dict[str, bool]:
        """The paths that `move_to` would change, and for each whether it would be removed."""
        fields = self._git.paths("diff-index", "--cached", "-z", "--no-renames", "--name-status", tree)
        return {path: status == "A" for status, path in zip(fields[::2], fields[1::2], strict=True)}

    def move_to(self, tree: str, changing: Iterable[str], *, start: str | None = None) -> None:
        """If the files are known to be those of the tree `start`, git looks only at those that change."""
        with self.visibly_changing(changing):
            if start and self._git.text_or_none("read-tree", "-m", "-u", start, tree) is not None:
                return
            self._git.run("read-tree", "--reset", "-u", tree)

    def outdate_files(self) -> None:
        """Call it just after `move_to`. Git never trusts a file as new as its index, and reads it anew."""
        time.sleep(max(self._index.stat().st_mtime // 1 + 1.02 - time.time(), 0))
        self._index.touch()

    @contextlib.contextmanager
    def visibly_changing(self, paths: Iterable[str]) -> Iterator[None]:
        """Some build tools see only whole seconds, so each file ends with a later one than it had."""
        before = {path: self._modified_at(path) for path in paths}
        yield
        for path, then in before.items():
            if then and 0 < self._modified_at(path) // _SECOND <= then // _SECOND:
                later = max(time.time_ns(), (then // _SECOND + 1) * _SECOND)
                os.utime(self.path / path, ns=(later, later), follow_symlinks=False)

    def holds(self, path: str) -> bool:
        """Whether the path is inside, with no link on the way to it."""
        return (place := self.path / path).parent.resolve() == place.parent

    def create_repository(self, *, for_worker: bool) -> None:
        """Gates see the user's HEAD. A worker's has the uncommitted changes too, so no reset loses them."""
        base, git_dir, lender = self.trees.base, self.path / ".git", self.trees.git_dir
        create_git_dir(
            git_dir, like=base.tree, borrows=self.borrowed_folders[:1], hooks=True, for_copies=True
        )
        if base.isolated:
            for source in object_folders(lender / "objects"):
                skip = shutil.ignore_patterns("info", "tmp_*")
                shutil.copytree(source, git_dir / "objects", dirs_exist_ok=True, ignore=skip)
        if (lender / "shallow").exists():
            shutil.copyfile(lender / "shallow", git_dir / "shallow")
        commit = base.commit if for_worker else base.head or base.commit
        if base.refs and (refs := Path(base.store, base.refs, "packed-refs")).exists():
            shutil.copyfile(refs, git_dir / "packed-refs")
        if branch := base.branch or (None if base.refs else "refs/heads/main"):
            (git_dir / branch).parent.mkdir(parents=True, exist_ok=True)
            (git_dir / branch).write_text(f"{commit}\n")
        (git_dir / "HEAD").write_text(f"ref: {branch}\n" if branch else f"{commit}\n")
        (git_dir / "info/exclude").write_bytes(os.fsencode("".join(f"{each}\n" for each in self._not_work())))
        shutil.copy2(self._index, git_dir / "index")

    def forget_edits(self) -> None:
        """Keep what setup did to tracked files, such as a lock file, out of the patch."""
        self._set_up = {path: _content(self.path / path) for path in self.modified()}

    def capture(self) -> Capture:
        """The files as they stand, whatever was committed, stashed or switched in between."""
        try:
            added, modified = self._changed_files()
            outward = [path for path in (*added, *modified) if self._leads_outside(path)]
            large = [path for path in added if self._is_binary_over(LARGE_BINARY_BYTES, path)]
            huge = [path for path in large if self._is_binary_over(LARGEST_NEW_BINARY_BYTES, path)]
            remarks = {
                "Left out of the patch, since git ignores it": self._new_but_ignored(),
                "Left out of the patch, as a link that leads outside the checkout": outward,
                f"Left out of the patch, as a new binary of over {LARGEST_NEW_BINARY_BYTES >> 20} MiB": huge,
                "The patch adds a large binary": [path for path in large if path not in huge],
            }
            tree = self._write_tree(sorted({*added, *modified} - {*outward, *huge}))
        except GitError as error:
            if "No space left" in error.stderr:
                raise
            raise CaptureError(f"its files cannot be read as a patch: {error.stderr}") from error
        return Capture(
            tree, tuple(f"{what}: {listed(paths, 200)}." for what, paths in remarks.items() if paths)
        )

    def _write_tree(self, changed: Sequence[str]) -> str:
        self._refuse_if_huge(changed)
        present = [path for path in changed if self._is_file(path)]
        gone = sorted(set(changed) - set(present))
        for paths, how in ((gone, ["--force-remove"]), (present, ["--add", "--replace"])):
            if paths:
                self._git.run("update-index", *how, "-z", "--stdin", stdin=nul_separated(paths))
        return self._git.text("write-tree")

    def _not_work(self) -> list[str]:
        return [*generated_files(), *map(exactly, sorted(self.provided))]

    def _changed_files(self) -> tuple[list[str], list[str]]:
        """Those that are new, and those that were edited or removed."""
        listing = ("ls-files", "-z", "-t", "--others", "--modified", "--exclude-standard")
        added: list[str] = []
        modified: list[str] = []
        for tag, path in (
            entry.split(" ", 1) for entry in self._git.paths(*listing, *excluding(self._not_work()))
        ):
            if tag == "?":
                added += self._files_in(path) if path.endswith("/") else [path]
            elif path not in self._set_up or _content(self.path / path) != self._set_up[path]:
                modified.append(path)
        return added, modified

    def _new_but_ignored(self) -> list[str]:
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        not_work = self._not_work()
        found = [path for path in self._git.paths(*listing) if not matches(path, not_work)]
        # Git also lists a folder that holds nothing but ignored files.
        return [path for path in found if not path.endswith("/") or next(self._files_in(path), None)]

    def _files_in(self, folder: str) -> Iterator[str]:
        """Git names a nested repository without looking inside it."""
        for found in (self.path / folder).rglob("*"):
            inner = found.relative_to(self.path)
            if (
                self._is_file(str(inner))
                and ".git" not in inner.parts
                and not matches(str(inner), self._not_work())
            ):
                yield str(inner)

    def _is_file(self, path: str) -> bool:
        """As git sees it: a link is a file, and nothing lies beyond one."""
        place = self.path / path
        return (place.is_symlink() or place.is_file()) and self.holds(path)

    def _leads_outside(self, path: str) -> bool:
        """An absolute link would, in any checkout but this one."""
        link = self.path / path
        if not link.is_symlink():
            return False
        return link.readlink().is_absolute() or not Path(os.path.realpath(link)).is_relative_to(self.path)

    def _is_binary_over(self, size: int, path: str) -> bool:
        if not self._is_file(path) or (self.path / path).lstat().st_size <= size:
            return False
        with (self.path / path).open("rb") as file:
            return b"\0" in file.read(8000)

    def _modified_at(self, path: str) -> int:
        try:
            return (self.path / path).lstat().st_mtime_ns
        except OSError:
            return 0

    def _refuse_if_huge(self, paths: Sequence[str]) -> None:
        if len(paths) > MOST_CHANGED_FILES:
            raise CaptureError(f"it changed {len(paths):,} files; the limit is {MOST_CHANGED_FILES:,}")
        size = 0
        for path in paths:
            with contextlib.suppress(OSError):
                size += (self.path / path).lstat().st_size
        if size > LARGEST_PATCH_BYTES:
            limit = LARGEST_PATCH_BYTES >> 20
            raise CaptureError(f"the files it changed come to {size >> 20:,} MiB; the limit is {limit} MiB")


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() and not path.is_symlink() else None
