"""A checkout: a repository of its own, outside the user's, that borrows objects and has no remote."""

import contextlib
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tiltyard.workspace.copies import copy_relocated
from tiltyard.workspace.git import GitError, create_git_dir, nul_separated, object_folders
from tiltyard.workspace.patterns import DROPPINGS, EXCLUDE_DROPPINGS, matches
from tiltyard.workspace.trees import Trees

LARGEST_PATCH_BYTES = 32 << 20
MOST_CHANGED_FILES = 10_000


class CaptureError(Exception):
    """What the worker left cannot be turned into a patch."""


class Checkout:
    def __init__(self, trees: Trees, tree: str, path: Path) -> None:
        self.trees = trees
        self.tree = tree
        self.path = path.resolve()
        self.provided: set[str] = set()
        """Paths that setup or the copy list put here. They are no part of a patch."""
        self._set_up: dict[str, bytes | None] = {}
        path.mkdir(parents=True)
        # A worker can make its own .git run commands, so Tiltyard never uses that one.
        index = trees.new_index()
        self._git = trees.git.using(index=index, work_tree=path)
        self._git.run("read-tree", "--reset", "-u", tree)
        self._create_repository(index)

    @property
    def borrowed_folders(self) -> tuple[Path, ...]:
        return () if self.trees.base.isolated else tuple(object_folders(self.trees.git_dir / "objects"))

    @cached_property
    def _tracked(self) -> set[str]:
        return set(self.trees.files(self.tree))

    def untracked(self) -> list[str]:
        """Ignored ones too. A folder with nothing tracked in it is one entry."""
        return [path.rstrip("/") for path in self._git.paths("ls-files", "-z", "--others", "--directory")]

    def modified(self) -> list[str]:
        return self._git.paths("ls-files", "-z", "--modified")

    def copy_in(self, root: Path, path: str) -> None:
        """Provide a copy of `root / path`. Nothing in the copy leads back into `root`."""
        target = self.path / path
        if target.parent.resolve().is_relative_to(self.path) and not (
            target.is_file() and path in self._tracked
        ):
            copy_relocated(root / path, target, old_root=root, new_root=self.path)
            self.provided.add(path)

    def forget_edits(self) -> None:
        """Keep what setup did to tracked files, such as a lock file, out of the patch."""
        self._set_up = {path: _content(self.path / path) for path in self.modified()}

    def capture(self) -> str:
        """The tree of the files as they stand, whatever was committed, stashed or switched in between."""
        try:
            added, modified = self._changed_files()
            self._refuse_if_huge([*added, *modified])
            gone = [path for path in modified if not self._is_file(path)]
            present = sorted({*added, *modified} - set(gone))
            for paths, how in ((gone, ["--force-remove"]), (present, ["--add", "--replace"])):
                if paths:
                    self._git.run("update-index", *how, "-z", "--stdin", stdin=nul_separated(paths))
            return self._git.text("write-tree") if gone or present else self.tree
        except GitError as error:
            if "No space left" in error.stderr:
                raise
            raise CaptureError(f"its files cannot be read as a patch: {error.stderr}") from error

    def _create_repository(self, index: Path) -> None:
        base, git_dir, lender = self.trees.base, self.path / ".git", self.trees.git_dir
        create_git_dir(git_dir, like=base.tree, borrows=self.borrowed_folders[:1], hooks=True)
        if base.isolated:
            for source in object_folders(lender / "objects"):
                skip = shutil.ignore_patterns("info", "tmp_*")
                shutil.copytree(source, git_dir / "objects", dirs_exist_ok=True, ignore=skip)
        if (lender / "shallow").exists():
            shutil.copyfile(lender / "shallow", git_dir / "shallow")
        (git_dir / "refs/heads/main").write_text(f"{base.commit}\n")
        (git_dir / "info/exclude").write_text("\n".join(DROPPINGS) + "\n")
        shutil.copy2(index, git_dir / "index")

    def _changed_files(self) -> tuple[list[str], list[str]]:
        """Those that are new, and those that were edited or removed."""
        listing = ("ls-files", "-z", "-t", "--others", "--modified", "--exclude-standard", *EXCLUDE_DROPPINGS)
        added: list[str] = []
        modified: list[str] = []
        for tag, path in (entry.split(" ", 1) for entry in self._git.paths(*listing)):
            if tag == "?":
                added += self._files_in(path) if path.endswith("/") else [path]
            elif path not in self._set_up or _content(self.path / path) != self._set_up[path]:
                modified.append(path)
        return [path for path in added if not self._is_provided(path)], modified

    def _files_in(self, nested_repository: str) -> Iterator[str]:
        """Git names a nested repository without looking inside it."""
        for found in (self.path / nested_repository).rglob("*"):
            inner = found.relative_to(self.path)
            if self._is_file(str(inner)) and ".git" not in inner.parts and not matches(str(inner), DROPPINGS):
                yield str(inner)

    def _is_file(self, path: str) -> bool:
        """As git sees it: a link is a file, and nothing lies beyond one."""
        place = self.path / path
        return (place.is_symlink() or place.is_file()) and place.parent.resolve() == place.parent

    def _is_provided(self, path: str) -> bool:
        return any(path == top or path.startswith(f"{top}/") for top in self.provided)

    def _refuse_if_huge(self, paths: list[str]) -> None:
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
