"""Copying installed dependencies from one project folder to another, so that they work in the new one."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

# Installers write the project's own path into these.
_NAMES_ITS_PROJECT = re.compile(
    r"/\.?bin/[^/]+$|\.pth$|\.egg-link$|/(pyvenv\.cfg|direct_url\.json|\.modules\.yaml)$"
    r"|/(_[^/]*editable[^/]*\.py|\.pnpm-workspace-state[^/]*)$"
)
_LARGEST_SCRIPT_BYTES = 1 << 20


def copy_in(source: Path, target: Path) -> list[str]:
    """What is already under `target` stays. Returns the files that were made."""
    made: list[str] = []

    def copy(origin: str, place: str) -> None:
        Path(place).mkdir(exist_ok=True)
        for entry in os.scandir(origin):
            taken = f"{place}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                if not os.path.lexists(taken) or (Path(taken).is_dir() and not Path(taken).is_symlink()):
                    copy(entry.path, taken)
            elif not os.path.lexists(taken) and (entry.is_symlink() or entry.is_file()):
                made.append(shutil.copy2(entry.path, taken, follow_symlinks=False))

    target.parent.mkdir(parents=True, exist_ok=True)
    # Writing through a link would leave the checkout.
    if target.is_symlink():
        target.unlink()
    if source.is_dir():
        copy(str(source), str(target))
    elif source.is_file():
        made.append(str(shutil.copy2(source, target)))
    return made


def state_of(paths: Iterable[Path]) -> str:
    """Changes whenever anything in these files or folders does."""
    digest = hashlib.sha256()
    for path, status in (each for top in sorted(paths) for each in _statuses(str(top), top.stat())):
        digest.update(os.fsencode(f"{path} {status.st_ctime_ns} {status.st_size}\0"))
    return digest.hexdigest()[:24]


def _statuses(path: str, status: os.stat_result) -> Iterator[tuple[str, os.stat_result]]:
    yield path, status
    if stat.S_ISDIR(status.st_mode):
        for entry in os.scandir(path):
            yield from _statuses(entry.path, entry.stat(follow_symlinks=False))


def names_its_project(file: str, old_root: re.Pattern[bytes]) -> bool:
    """Whether it is a link, or an installer's file, that leads into a folder which `old_root` matches."""
    if os.path.islink(file):  # noqa: PTH114 - called for every file of an environment
        return old_root.match(os.fsencode(Path(file).readlink())) is not None
    if not _NAMES_ITS_PROJECT.search(file) or not 0 < _size(Path(file)) <= _LARGEST_SCRIPT_BYTES:
        return False
    content = Path(file).read_bytes()
    return b"\0" not in content and old_root.search(content) is not None


def relocate(files: Iterable[str], old_root: re.Pattern[bytes], new_root: Path) -> None:
    """Those that lead into `old_root` now lead into `new_root`."""

    def relocated(content: bytes) -> bytes:
        return old_root.sub(lambda _: os.fsencode(new_root), content)

    for file in (Path(file) for file in files if names_its_project(file, old_root)):
        if file.is_symlink():
            destination = os.fsdecode(relocated(os.fsencode(file.readlink())))
            file.unlink()
            file.symlink_to(destination)
        else:
            file.chmod(file.stat().st_mode | stat.S_IWUSR)
            file.write_bytes(relocated(file.read_bytes()))


def root_pattern(expression: str) -> re.Pattern[bytes]:
    return re.compile(os.fsencode(rf"{expression}(?![\w.-])"))


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0
