"""The page of one task: the decision first, then all that it rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

from tiltyard.errors import TiltyardError
from tiltyard.judging.explanation import method, standings
from tiltyard.ledger.journal import finished_calls, interrupted_calls
from tiltyard.ledger.run_index import RunRow
from tiltyard.ledger.store import Ledger
from tiltyard.records.judging import Approval, Comparison, Ranked
from tiltyard.records.panels import Panel
from tiltyard.records.runs import RunReopened
from tiltyard.records.usage import dollars
from tiltyard.report.filters import headline
from tiltyard.report.patches import Diff, side_by_side
from tiltyard.report.proof import claims_of
from tiltyard.report.rendering import Page
from tiltyard.report.timeline import timeline_of
from tiltyard.runs.entries import ProposedTests, Reply, RouteEnded, Wave
from tiltyard.runs.next_step import next_command
from tiltyard.runs.state import Run


@dataclass(frozen=True)
class ArtifactReader:
    """A damaged artifact is reported in its place, and the rest of the evidence is still shown."""

    ledger: Ledger

    def text(self, artifact_id: str | None) -> str:
        try:
            return self.ledger.text(artifact_id)
        except TiltyardError as error:
            return f"[{error}]"

    def diff(self, artifact_id: str | None) -> Diff:
        return side_by_side(self.text(artifact_id))


@dataclass(frozen=True)
class Judging:
    method: str
    standings: Sequence[Sequence[str]]
    """A header, then the rows."""
    labels: Sequence[str]
    criteria: Sequence[str]
    comparisons: Sequence[Comparison]
    warnings: Sequence[str] = ()


def task_page(ledger: Ledger, row: RunRow) -> Page:
    run = Run.load(ledger, row.run_id)
    values = {
        **common_values(ledger, run, row),
        "waves": run.entries(Wave),
        "route_ended": run.latest(RouteEnded, since=Reply),
        "replies": run.entries(Reply),
        "claims": claims_of(run),
        "judgings": _judgings(run),
        "panel": run.latest(Panel),
        "proposed": run.latest(ProposedTests),
        "next_command": next_command(run),
    }
    return Page("run.html", headline(run.started.task), values, "Runs", is_changing=run.ruling is None)


def plain_page(ledger: Ledger, row: RunRow) -> Page:
    """For a sort of run that has no page of its own."""
    run = Run.load(ledger, row.run_id)
    values = common_values(ledger, run, row)
    return Page("plain_run.html", headline(run.started.task), values, "Runs", is_changing=run.ruling is None)


def common_values(ledger: Ledger, run: Run, row: RunRow) -> dict[str, object]:
    return {
        "run": run,
        "row": row,
        "artifacts": ArtifactReader(ledger),
        "timeline": timeline_of(run),
        "spent": _spent(run),
        "interrupted": interrupted_calls(run.events) if run.ruling else [],
    }


def _spent(run: Run) -> str:
    usage = run.usage
    known = sum(call.usage.cost_usd or 0.0 for call in finished_calls(run.events).values())
    if known and usage.cost_usd is None:
        return f"at least {dollars(known)}"
    return dollars(usage.cost_usd) + (" notional" if usage.notional else "")


def _judgings(run: Run) -> list[Judging]:
    found = []
    if ranked := run.latest(Ranked, since=RunReopened):
        ranking = ranked.ranking
        labels = [f"{run.attempt(name).worker} ({name})" for name in ranked.attempt_ids]
        found.append(
            Judging(
                method=f"{method(ranking)} Judge `{ranking.judge}`, rubric `{ranked.rubric_version}`.",
                standings=list(standings(ranking, labels)),
                labels=labels,
                criteria=[criterion.name for criterion in ranking.rubric.criteria],
                comparisons=ranking.comparisons,
                warnings=ranking.warnings,
            )
        )
    if approval := run.latest(Approval, since=RunReopened):
        labels = [f"{run.attempt(approval.attempt_id).worker} ({approval.attempt_id})", "the unchanged base"]
        summary = f"Against the base: {approval.reason}. Judge `{approval.judge}`."
        found.append(Judging(summary, (), labels, (), approval.comparisons))
    return found
