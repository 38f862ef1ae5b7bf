"""What a tree of files held when it was last looked at, so that any change since can be seen."""

import contextlib
import marshal
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Self

FileState = tuple[int, int, int]
"""The mode, a stamp that any write changes, and a version that copies share."""

FOLDER, SPECIAL = 0, 1
"""The versions of every folder, and of sockets and pipes, which no template holds."""


class Listing:
    """Folder by folder, each unpacked only when asked for: most of a large tree is never touched.

    The root is "", and any other folder ends in a slash.
    """

    def __init__(self) -> None:
        self._packed: dict[str, bytes] = {}

    @classmethod
    def read(cls, file: Path) -> Self:
        listing = cls()
        listing._packed = marshal.loads(file.read_bytes())
        return listing

    @classmethod
    def read_if_whole(cls, file: Path) -> Self:
        with contextlib.suppress(OSError, EOFError, ValueError, TypeError):
            return cls.read(file)
        return cls()

    def write(self, file: Path) -> None:
        file.write_bytes(marshal.dumps(self._packed))

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __getitem__(self, folder: str) -> dict[str, FileState]:
        """By name."""
        return marshal.loads(self._packed[folder]) if folder in self._packed else {}

    def __setitem__(self, folder: str, states: dict[str, FileState]) -> None:
        self._packed[folder] = marshal.dumps(states)

    def carry_over(self, earlier: "Listing", folders: set[str]) -> None:
        """Those folders, and all below them."""
        for folder in sorted(earlier) if folders else ():
            if folder in folders or folder[: folder.rfind("/", 0, -1) + 1] in folders:
                folders.add(folder)
                self._packed[folder] = earlier._packed[folder]


def stamp(status: os.stat_result) -> int:
    """A folder's says only that it is still the same folder."""
    is_folder = stat.S_ISDIR(status.st_mode)
    return status.st_ino if is_folder else hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size))


def describe(status: os.stat_result, known: FileState | None) -> FileState:
    mode = status.st_mode
    if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        current = stamp(status)
        return known if known and known[1] == current else (mode, current, current)
    return mode, status.st_ino, FOLDER if stat.S_ISDIR(mode) else SPECIAL
