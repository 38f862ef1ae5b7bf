"""Who takes part in a run, and whether they can."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from tiltyard.config.plugins import installed
from tiltyard.config.settings import Settings
from tiltyard.errors import UsageError
from tiltyard.records.providers import ModelSettings
from tiltyard.records.workers import WorkerSpec
from tiltyard.runs.planning.options import Workers
from tiltyard.workers.command import first_program
from tiltyard.workers.loading import load_worker


def resolve_workers(given: Workers, settings: Settings) -> tuple[WorkerSpec, ...]:
    if isinstance(given, Mapping):
        workers = [_spec(name, spec) for name, spec in given.items()]
    else:
        items = [given] if isinstance(given, str) else given
        workers = [item if isinstance(item, WorkerSpec) else _parse(item, settings) for item in items]
    workers = workers or list(settings.workers.values())
    if not workers:
        fix = "Run `tiltyard init` to find your agent programs, or pass --worker NAME=SPEC."
        raise UsageError("no_workers", "No worker is configured.", fix)
    if repeated := [name for name, times in Counter(worker.name for worker in workers).items() if times > 1]:
        fix = "Give each its own name with --worker NAME=SPEC."
        raise UsageError("bad_worker", f"Two workers are called {repeated[0]}.", fix)
    return tuple(workers)


def check_workers(workers: Sequence[WorkerSpec], models: ModelSettings, *, here: bool = True) -> list[str]:
    """Refuses, or returns warnings. Programs and keys are checked only if the workers run `here`."""
    loaded = [load_worker(worker, models) for worker in workers]
    return list(dict.fromkeys(warning for worker in loaded if here for warning in worker.check()))


def check_project_programs(workers: Sequence[WorkerSpec], root: Path) -> None:
    """A `cmd:` worker that starts a file of the project by a relative path needs that file."""
    for worker in workers:
        program = first_program(worker.target) if worker.spec.startswith("cmd:") else None
        if program and "/" in program and program[0] != "/" and not (root / program).exists():
            message = f"Worker {worker.name} runs `{program}`, which is missing."
            raise UsageError("missing_program", message, f"Give its path from {root}, or an absolute one.")


def _parse(text: str, settings: Settings) -> WorkerSpec:
    if named := re.fullmatch(r"([^:=]*)=(.*)", text, re.DOTALL):
        return _spec(named[1], named[2])
    if text in settings.workers:
        return settings.workers[text]
    if text.partition(":")[0] not in installed("worker"):
        configured = f", or a configured name: {', '.join(settings.workers)}" if settings.workers else ""
        fix = f"Give NAME=SPEC, such as `fast=claude:haiku` or `script=cmd:./fix.sh`{configured}."
        raise UsageError("unknown_worker", f"There is no worker called {text!r}.", fix)
    return _spec(re.sub(r"[^\w.+]+", "-", text)[:64].strip("-"), text)


def _spec(name: str, spec: str) -> WorkerSpec:
    try:
        return WorkerSpec(name=name, spec=spec)
    except ValidationError as error:
        fix = "Write NAME=SPEC, with a name of at most 64 letters, digits, dots, dashes and underscores."
        raise UsageError("bad_worker", f"{name!r} with the spec {spec!r} is not a worker.", fix) from error
