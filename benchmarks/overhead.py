"""What Tiltyard itself costs: a run against plain git, and a batch against its workers' own time."""

import resource
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from tests.support.repos import Repo
from tests.support.shell import Shell

WORKERS, FILES, LANES, SLEEP = 4, 5000, 64, 10


def timed(work) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def tiltyard(shell: Shell, *args) -> dict:
    result = shell.tiltyard(*args, "--json", timeout=3600)
    assert "error" not in result.json, result.stdout
    return result.json


def against_git(shell: Shell) -> bool:
    repo = Repo(shell.cwd, {f"package{n % 100}/module{n}.py": f"VALUE = {n}\n" * 40 for n in range(FILES)})
    workers = [word for n in range(WORKERS) for word in ("--worker", f"w{n}=cmd:echo done > result.txt")]

    def checkout(number: int) -> None:
        folder = shell.home / f"checkout{number}"
        subprocess.run(["git", "clone", "-q", "--shared", repo.path, folder], check=True, env=shell.env)
        subprocess.run(["rm", "-rf", folder], check=True)

    def plain_git() -> None:
        with ThreadPoolExecutor(WORKERS) as pool:
            list(pool.map(checkout, range(2 * WORKERS)))

    def first_run() -> None:
        shutil.rmtree(repo.path / ".tiltyard", ignore_errors=True)
        attempts = tiltyard(shell, "run", "Write a result", "--tournament", "--gate", "true", *workers)[
            "attempts"
        ]
        assert [attempt["status"] for attempt in attempts] == ["passed"] * WORKERS

    git, ours = map(median, zip(*((timed(plain_git), timed(first_run)) for _ in range(5)), strict=True))
    print(f"run, {FILES:,} files: {ours:.2f} s; plain git: {git:.2f} s; allowed: {1.5 * git + 1.5:.2f} s")
    return ours <= 1.5 * git + 1.5


def batch(shell: Shell, tasks: int, command: str) -> tuple[float, float, float]:
    """Wall seconds, then user and kernel CPU seconds with every process that it starts."""
    shutil.rmtree(shell.cwd / ".tiltyard", ignore_errors=True)
    (file := shell.home / "tasks.csv").write_text("task\n" + "".join(f"Task {n}\n" for n in range(tasks)))
    arguments = ("batch", file, "--worker", f"w=cmd:{command}; touch done", "--gate", "test -f done")
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    assert tiltyard(shell, *arguments, "--concurrency", LANES)["decisions"] == {"admit": tasks}
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.monotonic() - started, after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime


def cpu_for_a_task(shell: Shell, tasks: int) -> float:
    _, user, kernel = (1000 * seconds / tasks for seconds in batch(shell, tasks, "true"))
    print(f"CPU for a task, of {tasks:,}: {user + kernel:.0f} ms, {kernel:.0f} in the kernel", flush=True)
    return user + kernel


def batches(shell: Shell) -> bool:
    Repo(shell.cwd)
    wall, *_ = batch(shell, 10 * LANES, f"sleep {SLEEP}")
    print(
        f"batch, {LANES} workers that sleep {SLEEP} s, start-up included: {10 * SLEEP / wall:.1%} busy",
        flush=True,
    )
    small, large = (cpu_for_a_task(shell, tasks) for tasks in (1000, 10_000))
    return 10 * SLEEP / wall >= 0.9 and large <= 1.1 * small


def main() -> bool:
    met = []
    for part in (against_git, batches):
        with tempfile.TemporaryDirectory() as folder:
            met.append(part(Shell(Path(folder))))
    return all(met)
