"""What a command or a path means when it is typed in a package of a monorepo."""

import os
import re
from pathlib import Path

from tiltyard.config.project import Project
from tiltyard.ecosystems.registry import detect_conventions

_WORD = re.compile(r"(?<![\w./$-])\.?\w[\w./-]*|(?<![\w./])\.\.?/[\w./-]*")


def folder_for(project: Project, command: str) -> str:
    """The package, if the command would work there. One that was written for the root still runs there."""
    if project.package == ".":
        return "."
    here = project.root / project.package
    needed = [*_WORD.findall(command), *(["Makefile"] if re.match(r"make\b(?!.* -C)", command) else [])]
    in_package, in_root = (
        {word for word in needed if _exists(folder, word)} for folder in (here, project.root)
    )
    if in_package - in_root or in_root - in_package:
        return "." if in_root - in_package and not in_package - in_root else project.package
    return project.package if in_package or is_package(here) else "."


def from_the_root(project: Project, path: str) -> str:
    """A path that is only in the package means that one."""
    is_local = _exists(project.root / project.package, path) and not _exists(project.root, path)
    return os.path.normpath(f"{project.package}/{path}") + "/" * path.endswith("/") if is_local else path


def is_package(folder: Path) -> bool:
    """It has tests of its own to run, and is not merely the folder that holds them."""
    return folder.name not in ("test", "tests") and bool(detect_conventions(folder).gates)


def _exists(folder: Path, path: str) -> bool:
    return os.path.lexists(folder / path)
