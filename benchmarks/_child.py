"""What one run of a program costs."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float
    exit_code: int


def cost_of(command: list[str], **popen) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen(
        command, **{"stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL} | popen
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak, child.returncode)
