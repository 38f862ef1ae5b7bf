"""The page of an optimisation: what was gained, the samples that show it, and what was turned away."""

from collections.abc import Sequence

from tiltyard.ledger.run_index import RunRow
from tiltyard.ledger.store import Ledger
from tiltyard.optimize.summary import AttemptSummary, OptimizeSummary, summarise
from tiltyard.records.measuring import describe_gain
from tiltyard.report.charts import Axis, Chart, Point, Series, axis
from tiltyard.report.filters import headline
from tiltyard.report.rendering import Page
from tiltyard.report.run_values import common_values
from tiltyard.runs.state import Run


def optimisation_page(ledger: Ledger, row: RunRow) -> Page:
    run = Run.load(ledger, row.run_id)
    summary = summarise(run)
    attempts = [attempt for each in summary.rounds for attempt in each.attempts]
    values = {
        **common_values(ledger, run, row),
        "summary": summary,
        "rejected": [attempt for attempt in attempts if not attempt.adopted],
        "gain_chart": _gain_by_round(summary),
        "gains": _gain_axis(attempts),
    }
    return Page("optimisation.html", headline(summary.goal), values, "Runs", is_changing=run.ruling is None)


def _gain_by_round(summary: OptimizeSummary) -> Chart | None:
    """Each adoption against the base just before it. The total is no sum: it is measured afresh."""
    points: dict[str, list[Point]] = {}
    for each in summary.rounds:
        for place, adoption in enumerate(each.adoptions):
            found, aside = adoption.measurement, 0.5 * ((place + 0.5) / len(each.adoptions) - 0.5)
            description = f"round {each.number}, {describe_gain(found.gain, found.interval)}"
            name = adoption.worker if len(summary.arms) == 1 else each.strategy
            points.setdefault(name, []).append(
                Point(each.number + aside, found.gain, description, found.interval)
            )
    if not points:
        return None
    last = max(each.number for each in summary.rounds)
    rounds = Axis("round", 0.5, last + 0.5, [(n, str(n)) for n in range(1, last + 1, 1 + last // 12)])
    bounds = [bound for found in points.values() for point in found for bound in point.interval or ()]
    series = [Series(name, found, joined=False) for name, found in points.items()]
    return Chart("Verified gain by round", rounds, axis("gain", [0, *bounds], "{:.0%}".format), series)


def _gain_axis(attempts: Sequence[AttemptSummary]) -> Axis:
    """One wild claim or slowdown must not flatten every other interval."""
    bounds = [bound for each in attempts if each.measurement for bound in each.measurement.interval]
    return axis("gain", [0, *(max(bound, -1) for bound in bounds)], "{:.0%}".format)
