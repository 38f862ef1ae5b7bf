"""A run's progress on stderr: a line for each event and, on a terminal, a live table of running attempts."""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tiltyard.cli.output import console, plain, progress, warn
from tiltyard.cli.views.run import STATUS_MARKS, cost_of
from tiltyard.records.base import Entry
from tiltyard.records.evidence import Attempt, Baseline
from tiltyard.runs.entries import Wave
from tiltyard.runs.session import Watcher
from tiltyard.runs.state import Run

if TYPE_CHECKING:
    from rich.table import Table


class TerminalWatcher(Watcher):
    def __init__(self) -> None:
        self._workers: dict[str, str] = {}
        self._activity: dict[str, tuple[float, str]] = {}

    def follow(self, run: Run) -> None:
        self._workers = {start.attempt_id: start.worker for start in run.pending}

    def recorded(self, run: Run, entry: Entry) -> None:
        self.follow(run)
        if isinstance(entry, Baseline):
            for note in entry.notes:
                progress(note, "")
        elif isinstance(entry, Wave):
            progress(f"{entry.reason} Starting {', '.join(start.worker for start in entry.starts)}.", "")
        elif isinstance(entry, Attempt):
            mark, style = STATUS_MARKS[entry.status]
            progress(
                f"{mark} {entry.worker} {entry.status} ({entry.seconds:.1f} s, {cost_of(entry.usage)})", style
            )
            for warning in entry.warnings:
                warn(f"{entry.worker}: {warning}")

    def noted(self, key: str, text: str) -> None:
        attempt_id = key.partition("/")[0]
        if attempt_id in self._workers:
            started, _ = self._activity.get(attempt_id, (time.monotonic(), ""))
            self._activity[attempt_id] = (started, text)
        elif not key.endswith("/referee"):
            progress(text)

    def table(self) -> "Table":
        from rich.spinner import Spinner
        from rich.table import Table

        table = Table.grid(padding=(0, 2))
        for attempt_id, worker in list(self._workers.items()):
            started, activity = self._activity.get(attempt_id, (None, "waiting"))
            elapsed = f"{time.monotonic() - started:.0f} s" if started else ""
            spinner = Spinner("dots")
            spinner.start_time = 0
            table.add_row(
                spinner, plain(worker, "bold"), elapsed, plain(" ".join(activity.split())[:70], "dim")
            )
        return table


@contextlib.contextmanager
def watching(live: bool = True, watcher: TerminalWatcher | None = None) -> Iterator[TerminalWatcher]:
    watcher, terminal = watcher or TerminalWatcher(), console(stderr=True)
    if not (live and terminal.is_terminal):
        yield watcher
        return
    from rich.live import Live

    with Live(
        console=terminal,
        get_renderable=watcher.table,
        transient=True,
        refresh_per_second=8,
        redirect_stdout=False,
    ):
        yield watcher
