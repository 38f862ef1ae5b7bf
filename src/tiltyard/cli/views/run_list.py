"""A page of runs in the terminal."""

import time
from collections.abc import Sequence

from tiltyard.cli.output import console, new_table, plain, say, say_next
from tiltyard.ledger.run_index import RunRow

VERDICT_STYLES = {"admit": "green", "reject": "red", "rerun": "magenta", "ask": "yellow", "split": "yellow"}


def show_runs(rows: Sequence[RunRow], following: str | None) -> None:
    if not rows:
        say("There are no runs.")
        say_next('tiltyard run "TASK"')
        return
    table = new_table("run", "started", "kind", "decision", "task")
    table.columns[0].no_wrap = True
    for row in rows:
        decision = (row.decision or "unfinished") + (f", {row.review}" if row.review else "")
        table.add_row(
            row.run_id,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(row.started_at)),
            plain(row.kind),
            plain(decision, VERDICT_STYLES.get(row.decision or "", "dim")),
            plain(row.title[:60]),
        )
    console().print(table)
    say_next(f"tiltyard runs --before {following}" if following else f"tiltyard show {rows[0].run_id}")
