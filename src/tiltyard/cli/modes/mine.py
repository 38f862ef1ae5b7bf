"""The paid part of `mine`: restating commit messages."""

from tiltyard.cli.sessions import NamedRun
from tiltyard.cli.views.run import show_account
from tiltyard.errors import UsageError


def show(named: NamedRun, as_json: bool) -> None:
    show_account(named.run, as_json, "tiltyard batch FILE")


def resume(named: NamedRun, as_json: bool, *, budget: float | None, retry: bool) -> None:
    fix = "The tasks found so far are in its file. Mine the older commits into another."
    raise UsageError("wrong_mode", "Mining cannot be resumed.", fix)
