"""A batch in the terminal."""

from tiltyard.cli.output import console, new_table, plain, say, say_next, warn
from tiltyard.records.usage import dollars
from tiltyard.records.words import counted
from tiltyard.suites.estimate import Estimate
from tiltyard.suites.summary import BatchSummary, WorkerScore


def describe_estimate(estimate: Estimate) -> str:
    if estimate.cost_usd is None:
        unpriced = ", ".join(estimate.unpriced)
        return f"{counted(estimate.tasks, 'task')}. The price is unknown: no cost is known for {unpriced}."
    return f"{counted(estimate.tasks, 'task')}, for roughly {dollars(estimate.cost_usd)} before judging."


def show_batch(summary: BatchSummary) -> None:
    say(f"Batch {summary.run_id}: {summary.title}", "bold")
    table = new_table(
        "worker", "passed", "rate (95% interval)", "undecided", "spent", "per pass", "median time"
    )
    for score in summary.workers:
        table.add_row(
            plain(score.worker),
            f"{score.passed:,} of {score.attempts - score.undecided:,}",
            _rate(score),
            f"{score.undecided:,}",
            dollars(score.cost_usd),
            dollars(score.usd_per_pass) if score.passed else "-",
            f"{score.median_seconds:.1f} s",
        )
    console().print(table)
    for warning in summary.warnings:
        warn(warning)
    say(
        f"{summary.reason} "
        + ", ".join(f"{count:,} {name}" for name, count in summary.decisions.items())
        + "."
    )
    if summary.every_worker and summary.workers and summary.workers[0].passed:
        say(_best(summary.workers), "bold")
    elif len(summary.workers) > 1 and not summary.every_worker:
        say("Routed workers get different tasks. For rates that compare, use --every-worker.", "dim")
    resuming = f"tiltyard resume {summary.run_id}" + (" --budget USD" if summary.decision else "")
    say_next("tiltyard policy" if summary.decision == "admit" else resuming)


def _rate(score: WorkerScore) -> str:
    return f"{score.rate:.0%} ({score.interval[0]:.0%} to {score.interval[1]:.0%})" if score.interval else "-"


def _best(scores: tuple[WorkerScore, ...]) -> str:
    best, *others = scores
    text = f"{best.worker} passed most often, at {dollars(best.usd_per_pass)} a pass."
    floor = best.interval[0] if best.interval else 0.0
    if close := [each.worker for each in others if each.interval and each.interval[1] >= floor]:
        text += f" These tasks are too few to set it apart from {', '.join(close)}."
    return text
