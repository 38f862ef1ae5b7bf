"""The page for each sort of run."""

from collections.abc import Callable

from tiltyard.ledger.run_index import RunRow
from tiltyard.ledger.store import Ledger
from tiltyard.report.batch_page import batch_page
from tiltyard.report.optimisation_page import optimisation_page
from tiltyard.report.plain_page import plain_page
from tiltyard.report.rendering import Page
from tiltyard.report.run_page import task_page

_BY_MODE: dict[str, Callable[[Ledger, RunRow], Page]] = {
    "task": task_page,
    "batch": batch_page,
    "optimize": optimisation_page,
}


def run_page(ledger: Ledger, row: RunRow) -> Page:
    return _BY_MODE.get(row.mode, plain_page)(ledger, row)
