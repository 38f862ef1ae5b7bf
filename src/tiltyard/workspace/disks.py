"""Where temporary files go, and whether there is room for them."""

import os
import sys
import tempfile
from pathlib import Path

_FULL_DISK_BYTES = 1 << 20
_MOUNTS = Path("/proc/self/mounts")


def temporary_folder() -> Path:
    """On a disk, where the usual folder is in memory, since workers may write as much as they like there."""
    usual = Path(tempfile.gettempdir())
    if sys.platform == "darwin":
        # Its own is so deep that the path of a socket in it would be too long.
        return Path("/tmp") if usual.is_relative_to("/var/folders") else usual
    is_better = (
        _is_in_memory(usual) and os.access("/var/tmp", os.W_OK) and not _is_in_memory(Path("/var/tmp"))
    )
    return Path("/var/tmp") if is_better and "TMPDIR" not in os.environ else usual


def is_disk_full(*folders: Path) -> bool:
    states = [os.statvfs(folder) for folder in folders if folder.exists()]
    return any(
        (state.f_blocks and state.f_bavail * state.f_frsize < _FULL_DISK_BYTES)
        or (state.f_files and not state.f_favail)
        for state in states
    )


def _is_in_memory(folder: Path) -> bool:
    lines = _MOUNTS.read_text(errors="replace").splitlines() if _MOUNTS.exists() else ()
    kinds = {place: kind for _, place, kind, *_ in map(str.split, lines)}
    return next((kinds[str(each)] for each in (folder, *folder.parents) if str(each) in kinds), "") == "tmpfs"
