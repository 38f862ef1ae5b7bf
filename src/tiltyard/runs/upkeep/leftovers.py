"""Files that can go without losing evidence."""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tiltyard.executors.ray_node import snapshot_cache
from tiltyard.referee.setup_cache import cache_root
from tiltyard.workspace.guard import SCRATCH_PREFIX


def find_leftovers(unused_days: float) -> Iterator[Path]:
    """Checkouts of processes that a power cut ended, and cached setups and snapshots gone unused."""
    for folder in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        owner = folder.name.removeprefix(SCRATCH_PREFIX).partition("-")[0]
        is_ours = not folder.is_symlink() and folder.stat().st_uid == os.getuid()
        if is_ours and owner.isdigit() and not _is_running(int(owner)):
            yield folder
    for cache in (cache_root(), snapshot_cache()):
        yield from (
            entry
            for entry in cache.glob("[!.]*")
            if entry.stat().st_mtime < time.time() - unused_days * 86_400
        )


def size_of(folder: Path) -> int:
    return sum(os.lstat(Path(parent, name)).st_size for parent, _, names in os.walk(folder) for name in names)


def _is_running(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
