"""A progress bar on stderr. Away from a terminal it is a line for each tenth of the work."""

import contextlib
from collections.abc import Callable, Iterator

from tiltyard.cli.output import console, progress


@contextlib.contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes how many are done, and how many there are."""
    terminal = console(stderr=True)
    if not terminal.is_terminal:

        def report(done: int, total: int) -> None:
            if done == total or done % max(total // 10, 1) == 0:
                progress(f"{done:,} of {total:,} {unit}")

        yield report
        return
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=terminal, transient=True
    ) as bar:
        line = bar.add_task(unit, total=None)
        yield lambda done, total: bar.update(line, completed=done, total=total)
