"""Files that can go without losing evidence."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from tiltyard.executors.ray_node import snapshot_cache
from tiltyard.workspace.disks import temporary_folder
from tiltyard.workspace.guard import SCRATCH_PREFIX, is_abandoned
from tiltyard.workspace.pool import pools_root


def find_leftovers(unused_days: float) -> Iterator[Path]:
    """Checkouts of processes that a power cut ended, and warm checkouts and snapshots gone unused."""
    for folder in temporary_folder().glob(f"{SCRATCH_PREFIX}*"):
        # Its owner may be removing it just now.
        with contextlib.suppress(FileNotFoundError):
            if not folder.is_symlink() and folder.stat().st_uid == os.getuid() and is_abandoned(folder):
                yield folder
    last_use = time.time() - unused_days * 86_400
    for pool in pools_root().glob("*"):
        slots = list(pool.glob("slot-*"))
        if all(slot.stat().st_mtime < last_use and is_abandoned(slot) for slot in slots):
            yield pool
    # Earlier versions kept what setup installed beside the pools.
    for cache in (pools_root().with_name("setup"), snapshot_cache()):
        yield from (entry for entry in cache.glob("[!.]*") if entry.stat().st_mtime < last_use)


def size_of(folder: Path) -> int:
    return sum(os.lstat(Path(parent, name)).st_size for parent, _, names in os.walk(folder) for name in names)
