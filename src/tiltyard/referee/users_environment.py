"""Keeping unconfined commands from leaving the user's Python environment pointed at a checkout."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tiltyard.workspace import copies


def make_stand_in(venv: Path, place: Path) -> Path:
    """An environment that imports all that `venv` does, and takes for itself whatever is installed."""
    (place / "bin").mkdir(parents=True)
    (place / "pyvenv.cfg").write_bytes((venv / "pyvenv.cfg").read_bytes())
    for packages in venv.glob("lib/*/site-packages"):
        (own := place / packages.relative_to(venv)).mkdir(parents=True)
        (own / "users_environment.pth").write_text(f"import site; site.addsitedir({str(packages)!a})\n")
    if (venv / "lib64").is_symlink():
        (place / "lib64").symlink_to("lib")
    users = copies.root_pattern(re.escape(str(venv)))
    for program in venv.glob("bin/*"):
        if not program.is_symlink() and copies.names_its_project(str(program), users):
            copies.relocate(copies.copy_in(program, place / "bin" / program.name), users, place)
        else:
            (place / "bin" / program.name).symlink_to(program)
    return place


def point_back(site_packages: Iterable[Path], checkouts: re.Pattern[bytes], repo: Path) -> Iterator[str]:
    """Whatever was installed from a checkout now leads to the user's own files. Says what it found."""
    for folder in (each for each in site_packages if os.access(each, os.W_OK)):
        hooks = (*folder.glob("*.pth"), *folder.glob("*.egg-link"), *folder.glob("_*editable*.py"))
        sources = list(folder.glob("*.dist-info/direct_url.json"))
        found = [file for file in (*hooks, *sources) if copies.names_its_project(str(file), checkouts)]
        copied = [file for file in found if file in sources and b'"editable"' not in file.read_bytes()]
        copies.relocate(map(str, found), checkouts, repo)
        if copied:
            names = ", ".join(file.parent.stem for file in copied)
            yield f"A checkout's copy of {names} was installed into {folder}. Install your own again."
        elif found:
            yield f"A checkout was installed into {folder}. That now leads to {repo}."
