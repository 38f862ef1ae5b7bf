"""Calling git: on the user's repository to read it, and on git directories that Tiltyard owns."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from tiltyard.errors import EvidenceError, UsageError
from tiltyard.workspace.guard import guard
from tiltyard.workspace.reaper import MARK

_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Tiltyard"), ("EMAIL", "tiltyard@localhost"))
}
_NO_USER_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
# A hook that runs Tiltyard has these set, and they would redirect every call.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_SHA256_DIGITS = 64
FIXED_DATE = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")
"""It makes equal files give equal commits."""


class GitError(EvidenceError):
    def __init__(self, command: str, stderr: str) -> None:
        fix = "Check that the disk has room and that `git status` works in the repository."
        super().__init__("git_failed", f"`git {command}` failed: {stderr}", fix)
        self.stderr = stderr


@dataclass(frozen=True)
class Git:
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_user(cls, repo: Path) -> Self:
        """The user's repository, with their settings. Reading it takes no lock and refreshes no index."""
        return cls(repo, {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"})

    @classmethod
    def private(cls, git_dir: Path) -> Self:
        """A directory from `create_git_dir`, where no setting, hook or filter of anyone else applies."""
        return cls(git_dir, {"GIT_DIR": str(git_dir), "LC_ALL": "C", **_NO_USER_SETTINGS, **_IDENTITY})

    def using(self, *, index: Path, work_tree: Path | None = None) -> Self:
        located = {"GIT_WORK_TREE": str(work_tree)} if work_tree else {}
        env = {**self.env, **located, "GIT_INDEX_FILE": str(index)}
        return replace(self, cwd=work_tree or self.cwd, env=env)

    def run(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        inherited = {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}
        try:
            done = subprocess.run(
                ["git", "-c", "core.fsmonitor=false", *args],
                cwd=self.cwd,
                env={**inherited, **self.env, **(env or {}), MARK: guard().new_mark()},
                input=stdin,
                capture_output=True,
                check=False,
                # Ctrl-C is Tiltyard's to handle: git must not die half-way through writing files.
                process_group=0,
            )
        except FileNotFoundError as error:
            if error.filename != "git":
                raise GitError(args[0], f"{error.filename} is gone") from error
            raise UsageError(
                "no_git", "The program `git` is not on PATH.", "Install git 2.32 or newer."
            ) from error
        if done.returncode:
            raise GitError(args[0], (done.stderr or done.stdout).decode(errors="replace").strip())
        return done.stdout

    def text(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return os.fsdecode(self.run(*args, stdin=stdin, env=env)).strip()

    def text_or_none(self, *args: str) -> str | None:
        try:
            return self.text(*args)
        except GitError:
            return None

    def paths(self, *args: str) -> list[str]:
        """For commands given `-z`."""
        return list(filter(None, os.fsdecode(self.run(*args)).split("\0")))


def nul_separated(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def create_git_dir(
    path: Path, *, like: str, borrows: Iterable[Path] = (), hooks: bool = False, for_copies: bool = False
) -> None:
    """Make a git directory that never converts content. `like` is any object id, and sets the hash.

    Written directly, because `git init` costs a process and copies the user's templates.
    """
    for folder in ("objects/info", "refs/heads", "info"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    sha256 = len(like) == _SHA256_DIGITS
    settings = [
        f"[core]\nrepositoryformatversion = {int(sha256)}\nautocrlf = false",
        # A checkout is a copy, so its files have other inodes and ctimes than its index remembers.
        "checkStat = minimal\ntrustctime = false" if for_copies else "",
        "" if hooks else f"hooksPath = {os.devnull}\nexcludesFile = {os.devnull}",
        "[extensions]\nobjectformat = sha256" if sha256 else "",
        "[gc]\nauto = 0\n[user]\nname = Tiltyard\nemail = tiltyard@localhost\n",
    ]
    (path / "config").write_text("\n".join(settings))
    (path / "info/attributes").write_text("* -text -filter -ident -working-tree-encoding !merge !diff\n")
    if lenders := b"".join(os.fsencode(folder) + b"\n" for folder in borrows):
        (path / "objects/info/alternates").write_bytes(lenders)
    (path / "HEAD").write_text("ref: refs/heads/main\n")


def lend_objects(repo: Path, git_dir: Path) -> None:
    """In place of those of a repository that has moved."""
    if (repo / ".git").exists():
        common = (repo / Git.of_user(repo).text("rev-parse", "--git-common-dir")).resolve()
        (git_dir / "objects/info/alternates").write_bytes(os.fsencode(f"{common}/objects\n"))


def object_folders(objects: Path) -> Iterator[Path]:
    """This folder, and every one that it borrows from."""
    yield objects
    alternates = objects / "info/alternates"
    if alternates.is_file():
        for line in os.fsdecode(alternates.read_bytes()).splitlines():
            if line and not line.startswith("#"):
                yield from object_folders(Path(os.path.normpath(objects / line)))
