"""A folder for a demo to work in, apart from the user's own projects and ledger."""

import os
import shlex
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tiltyard.config.project import Project
from tiltyard.workspace.git import Git, create_git_dir

PYTHON = shlex.quote(sys.executable)


def new_playground() -> Path:
    """It is kept, so that the user can look around. From here on this process uses no shared ledger."""
    for name in ("TILTYARD_HOME", "TILTYARD_LEDGER"):
        os.environ.pop(name, None)
    return Path(tempfile.mkdtemp(prefix="tiltyard-demo-")).resolve()


def create_repository(folder: Path, files: Mapping[str, str]) -> Project:
    create_git_dir(folder / ".git", like="")
    commit_files(folder, files, "Start the project")
    return Project(folder, is_repo=True)


def commit_files(folder: Path, files: Mapping[str, str], message: str) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    git = Git.private(folder / ".git").using(index=folder / ".git/index", work_tree=folder)
    git.run("add", "--all")
    git.run("commit", "--quiet", "--message", message)


def script_worker(script: str, *arguments: str) -> str:
    """The spec of a program in `demos/workers`."""
    return f"cmd:{PYTHON} -S {shlex.join([str(Path(__file__).with_name('workers') / script), *arguments])}"
