"""Watching for the processes that a test has started."""

import contextlib
import secrets
import signal
import subprocess
import time
from pathlib import Path


def let_children_hear_signals():
    """A background job ignores these, and so would every program that it starts and then interrupts.

    A handler that does nothing protects the job as well, and is not inherited.
    """
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def unique_seconds():
    """An argument for `sleep` by which that one process can be found."""
    return f"600.{secrets.randbelow(10**9)}"


def is_sleeping(seconds):
    listing = subprocess.run(["ps", "-eo", "args"], capture_output=True, text=True, check=True).stdout
    return f"sleep {seconds}" in listing.splitlines()


def is_blocked(pid):
    """Whether it waits in a system call, such as a read of the keyboard."""
    return subprocess.check_output(["ps", "-o", "stat=", "-p", str(pid)], text=True).startswith("S")


def processes_with(variable):
    """The ids of the processes whose environment holds `NAME=value`. Linux only."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if variable.encode() in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
    return found
