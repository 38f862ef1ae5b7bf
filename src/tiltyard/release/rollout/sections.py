"""A rollout's status as plain text, for the terminal and the dashboard."""

from datetime import UTC, datetime

from tiltyard.records.usage import dollars
from tiltyard.release.reports.outline import SHOWN_ROWS, Section, words
from tiltyard.release.rollout.record import RolloutStatus
from tiltyard.release.terms import SIDES


def headline(status: RolloutStatus) -> str:
    champion, challenger = (status.plan.variants[side].name for side in SIDES)
    if status.state != "running":
        stopped = f"{status.name} was {words(status.state)} at {status.stage}"
        return f"{stopped}, and {champion} answers everyone. {status.reason}"
    audience = {
        "internal": "answers internal users only",
        "shadow": "answers internal users, and is called unseen for the cohort",
        "canary": f"answers {100 * status.share:g}% of the cohort",
        "full": "answers the whole cohort",
    }
    return f"{status.name} is at {status.stage}: {challenger} {audience[status.stage]}."


def report(status: RolloutStatus) -> list[Section]:
    tests = [
        (each.limit, f"{each.comparisons:,}", f"{each.evidence:.3g}", f"{each.threshold:.0f}")
        for each in status.metrics
    ]
    steps = [
        (f"{datetime.fromtimestamp(step.at, UTC):%Y-%m-%d %H:%M:%S}", words(step.event), step.detail)
        for step in status.history[-SHOWN_ROWS:]
    ]
    return [
        Section(f"Before {status.next_stage}", notes=status.obstacles),
        _traffic(status),
        Section(
            "Limits", ("limit", "comparisons", "evidence against", "rolls back at"), tests, status.warnings
        ),
        _binding(status),
        Section("History", ("UTC", "event", "detail"), steps),
    ]


def _traffic(status: RolloutStatus) -> Section:
    rows = [
        (
            side,
            f"{each.recorded:,} of {each.assigned:,}",
            f"{each.errors:,}",
            f"{each.violations:,}",
            "unknown" if each.p95_latency_ms is None else f"{each.p95_latency_ms:,.0f} ms",
            dollars(each.mean_cost_usd),
            f"{each.rejected:,} of {each.reports:,}",
        )
        for side, each in status.sides.items()
    ]
    headers = ("side", "recorded", "errors", "violations", "recent p95", "mean cost", "rejected")
    return Section(f"Traffic at {status.stage}", headers, rows)


def _binding(status: RolloutStatus) -> Section:
    plan, days = status.plan, status.plan.pace.keep_bodies_days
    verdict = f"a hold approved by {plan.approver}" if plan.approver else "promote"
    notes = [
        *(f"The {side} is {each.name}, version {each.version}." for side, each in plan.variants.items()),
        f"The verdict was {verdict}, on evidence {plan.evidence_hash[:12]}.",
        f"Cohort: {plan.cohort or 'everyone'}. Internal users: {', '.join(plan.pace.internal_keys)}.",
        f"Prompts and replies are kept for {days:g} days; {status.stored_bodies:,} are stored."
        if days
        else "Prompts and replies are not stored.",
    ]
    return Section("Bound to", notes=notes)
