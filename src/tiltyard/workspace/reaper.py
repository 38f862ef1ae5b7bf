"""Ends processes by the mark in their environment, which also finds those that left their group.

Run as a script, it waits for its parent to die and then cleans up. It uses the standard library alone.
"""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterator

MARK = "TILTYARD_PROCESS"
_MOST_SWEEPS = 50
# Linux hands this limit down to every descendant, and has not enforced it since 2.4. So it can carry a
# mark that survives `env -i`.
RLIMIT_LOCKS = 10
_SERIAL_BITS = 24


def limits_for(mark_prefix: str) -> range:
    """The values of the limit that stand for one mark, `TOKEN-SERIAL.`, or for all of a token's."""
    token, _, serial = mark_prefix.rstrip(".").partition("-")
    first = int(token[:9], 16) << _SERIAL_BITS
    every = range(first, first + (1 << _SERIAL_BITS))
    return every[int(serial) % len(every) :][:1] if serial else every


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def kill_marked(mark_prefix: str) -> None:
    """Sweeps again while it finds any, since a process can fork as it is being found."""
    for _ in range(_MOST_SWEEPS):
        found = list(_marked(mark_prefix))
        if not found:
            return
        for pid in found:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)


def _marked(mark_prefix: str) -> Iterator[int]:
    needle, limits = f"{MARK}={mark_prefix}".encode(), limits_for(mark_prefix)
    if sys.platform != "linux":
        listing = subprocess.run(["ps", "-axwwE", "-o", "pid=,command="], capture_output=True, check=False)
        yield from (int(line.split()[0]) for line in listing.stdout.splitlines() if needle in line)
        return
    for entry in os.scandir("/proc"):
        if entry.name.isdigit():
            with contextlib.suppress(OSError), open(f"{entry.path}/environ", "rb", 0) as environ:  # noqa: PTH123
                if needle in environ.read() or _has_limit(int(entry.name), limits):
                    yield int(entry.name)


def _has_limit(pid: int, limits: range) -> bool:
    """A zombie keeps its limits, and has no program."""
    return resource.prlimit(pid, RLIMIT_LOCKS)[0] in limits and bool(os.readlink(f"/proc/{pid}/exe"))  # noqa: PTH115


def remove_tree(folder: str | os.PathLike[str]) -> None:
    """Also removes what a build tool left read-only."""
    # Threads that delete in Python queue for the interpreter; these programs do not.
    for command in (["rm", "-rf"], ["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        if os.path.lexists(folder):
            subprocess.run(
                [*command, "--", folder], env={"PATH": os.defpath}, capture_output=True, check=False
            )


def _outlive_parent(mark_prefix: str, scratch_root: str) -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for leader in groups:
        kill_group(leader)
    kill_marked(mark_prefix)
    remove_tree(scratch_root)


if __name__ == "__main__":
    # Ray kills a worker's direct children as it exits, so the reaper must not be one.
    if os.fork():
        os._exit(0)
    _outlive_parent(*sys.argv[1:])
