"""Times one command from inside its sandbox, so that starting the sandbox is no part of the sample.

It is fed to a bare interpreter, and uses built-in modules alone.
"""

import os
import sys
import time

COMMAND_VARIABLE = "TILTYARD_TIMED_COMMAND"
REPORT = "TILTYARD-STOPWATCH"


def _time_command() -> int:
    command = os.environ.pop(COMMAND_VARIABLE)
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    broken_pipe = 13  # Python ignores SIGPIPE, and a pipeline must not inherit that.
    started = time.perf_counter()
    child = os.posix_spawn(
        "/bin/sh", ["sh", "-c", command], os.environ, file_actions=no_input, setsigdef=[broken_pipe]
    )
    _, status, used = os.wait4(child, 0)
    wall = time.perf_counter() - started
    mebibytes = used.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    sys.stdout.write(f"\n{REPORT} {wall} {used.ru_utime + used.ru_stime} {mebibytes}\n")
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(_time_command())
