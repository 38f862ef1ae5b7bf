"""The paid part of `mine`: restating commit messages."""

from tiltyard.cli.output import print_json, say, say_next
from tiltyard.cli.sessions import NamedRun
from tiltyard.errors import UsageError
from tiltyard.records.usage import dollars


def show(named: NamedRun, as_json: bool) -> None:
    run = named.run
    if as_json:
        print_json({"run_id": run.run_id, "decision": run.decision, "cost_usd": run.usage.cost_usd})
    else:
        say(f"Run {run.run_id}: {run.started.task}. Spent: {dollars(run.usage.cost_usd)}.")
        say_next("tiltyard batch FILE")


def resume(named: NamedRun, as_json: bool, *, budget: float | None, retry: bool) -> None:
    fix = "The tasks found so far are in its file. Mine the older commits into another."
    raise UsageError("wrong_mode", "Mining cannot be resumed.", fix)
