"""A single task."""

from functools import partial

from tiltyard.cli.sessions import NamedRun, conclude, print_run
from tiltyard.runs import replies


def show(named: NamedRun, as_json: bool) -> None:
    print_run(named.run, named.ledger, as_json)


def resume(named: NamedRun, as_json: bool, *, budget: float | None, retry: bool) -> None:
    conclude(named.drive(partial(replies.resume, budget=budget, retry=retry)), named.ledger, as_json)
