"""The page of a batch: which worker did best, at what price, and each task's outcome."""

from tiltyard.ledger.run_index import RunRow
from tiltyard.ledger.store import Ledger
from tiltyard.records.usage import dollars
from tiltyard.report.charts import Chart, Point, Series, dollar_axis, share_axis
from tiltyard.report.filters import headline
from tiltyard.report.rendering import Page
from tiltyard.report.run_values import ArtifactReader, status_of
from tiltyard.runs.state import Run
from tiltyard.suites.summary import BatchSummary, summarise_batch

_MOST_TASKS = 1000
_MOST_EXPLAINED = 100


def batch_page(ledger: Ledger, row: RunRow) -> Page:
    summary = summarise_batch(ledger, row.run_id)
    tasks = sorted(summary.tasks, key=lambda task: (task.decision == "admit", task.decision is None))
    troubled = [task.run_id for task in tasks if task.run_id and set(task.statuses.values()) != {"passed"}]
    values = {
        "row": row,
        "status": status_of(ledger, row, summary.decision),
        "summary": summary,
        "tasks": tasks[:_MOST_TASKS],
        "explained": {run_id: Run.load(ledger, run_id) for run_id in troubled[:_MOST_EXPLAINED]},
        "artifacts": ArtifactReader(ledger),
        "shares": share_axis("passed"),
        "chart": _rate_against_cost(summary),
    }
    return Page("batch.html", headline(summary.title), values, "Runs", is_changing=summary.decision is None)


def _rate_against_cost(summary: BatchSummary) -> Chart | None:
    series = []
    for score in summary.workers:
        if score.cost_usd is not None and score.rate is not None:
            usd = score.cost_usd / score.attempts
            point = Point(usd, score.rate, f"{score.rate:.0%} for {dollars(usd)}", score.interval)
            series.append(Series(score.worker, [point], joined=False))
    costs = [each.points[0].x for each in series]
    if not any(costs):
        return None
    return Chart(
        "Passes against cost", dollar_axis("cost of an attempt", costs), share_axis("passed"), series
    )
