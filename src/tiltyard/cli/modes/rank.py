"""A ranking of files or texts. The ledger has only its calls."""

from tiltyard.cli.sessions import NamedRun
from tiltyard.cli.views.run import show_account
from tiltyard.errors import UsageError


def show(named: NamedRun, as_json: bool) -> None:
    show_account(named.run, as_json, "tiltyard costs")


def resume(named: NamedRun, as_json: bool, *, budget: float | None, retry: bool) -> None:
    raise UsageError("wrong_mode", "A ranking cannot be resumed.", "Run `tiltyard rank` again.")
