"""A run that only accounts for the calls of a command: `rank` or `doctor --live`."""

from tiltyard.cli.sessions import NamedRun
from tiltyard.cli.views.run import show_account
from tiltyard.errors import UsageError


def show(named: NamedRun, as_json: bool) -> None:
    show_account(named.run, as_json, "tiltyard costs")


def resume(named: NamedRun, as_json: bool, *, budget: float | None, retry: bool) -> None:
    mode = named.row.mode
    raise UsageError("wrong_mode", f"A run of `{mode}` cannot be resumed.", f"Run `tiltyard {mode}` again.")
