"""Copying installed dependencies from one project folder to another, so that they work in the new one."""

import os
import re
import shutil
from pathlib import Path

# Installers write the project's own path into these.
_NAMES_ITS_PROJECT = re.compile(
    r"/\.?bin/[^/]+$|\.pth$|\.egg-link$|/(pyvenv\.cfg|direct_url\.json|\.modules\.yaml)$"
    r"|/(_[^/]*editable[^/]*\.py|\.pnpm-workspace-state[^/]*)$"
)


def copy_relocated(source: Path, target: Path, *, old_root: Path, new_root: Path) -> None:
    """Links and installers' files that lead into `old_root` lead into `new_root` in the copy."""
    old, new = re.compile(re.escape(os.fsencode(old_root)) + rb"(?![\w.-])"), os.fsencode(new_root)

    def relocated(content: bytes) -> bytes:
        return old.sub(lambda _: new, content)

    def copy(origin: Path, place: Path) -> None:
        if origin.is_dir():
            place.mkdir(exist_ok=True)
            for entry in origin.iterdir():
                taken = place / entry.name
                if taken.is_symlink() or taken.is_file() or (taken.exists() and entry.is_symlink()):
                    continue
                if entry.is_symlink():
                    taken.symlink_to(os.fsdecode(relocated(os.fsencode(entry.readlink()))))
                else:
                    copy(entry, taken)
        elif origin.is_file():
            shutil.copy2(origin, place)
            if _NAMES_ITS_PROJECT.search(str(origin)) and b"\0" not in (content := origin.read_bytes()):
                place.chmod(place.stat().st_mode | 0o200)
                place.write_bytes(relocated(content))

    target.parent.mkdir(parents=True, exist_ok=True)
    # A patch can put a link where the copy belongs, and writing through it would leave the checkout.
    if target.is_symlink():
        target.unlink()
    copy(source, target)
