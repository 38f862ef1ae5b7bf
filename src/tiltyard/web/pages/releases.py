"""Comparisons that the ledger has kept, and rollouts with their two controls."""

from urllib.parse import quote

from tiltyard.errors import UsageError
from tiltyard.release import history
from tiltyard.release.rollout import control, sections, switch
from tiltyard.release.rollout.record import STAGES
from tiltyard.release.rollout.status import rollout_names, rollout_status
from tiltyard.report.comparison_page import comparison_page
from tiltyard.report.rendering import Page
from tiltyard.runs.session import current_person
from tiltyard.web.site import Fields
from tiltyard.web.source import Source


def show_comparisons(source: Source, _: Fields) -> Page:
    return Page("releases.html", "Releases", {"releases": history.newest(source.ledger)[::-1]}, "Releases")


def show_comparison(source: Source, fields: Fields) -> Page:
    for entry in source.ledger.entries(history.STREAM, history.Compared):
        if entry.comparison_id == fields["comparison_id"]:
            return comparison_page(history.stored(source.ledger, entry))
    raise UsageError("unknown_comparison", "There is no such comparison.", "Choose one under Releases.")


def show_rollouts(source: Source, _: Fields) -> Page:
    statuses = [rollout_status(source.ledger, name) for name in rollout_names(source.ledger)]
    return Page("rollouts.html", "Rollouts", {"rollouts": statuses}, "Rollouts", is_changing=True)


def show_rollout(source: Source, fields: Fields) -> Page:
    status = rollout_status(source.ledger, fields["name"])
    values = {
        "rollout": status,
        "stages": STAGES,
        "headline": sections.headline(status),
        "parts": sections.report(status),
    }
    return Page("rollout.html", status.name, values, "Rollouts", is_changing=status.state == "running")


def advance_rollout(source: Source, fields: Fields) -> str:
    control.advance(source.ledger, fields["name"], current_person(source.project.root))
    return f"/rollouts/{quote(fields['name'], safe='')}"


def kill_rollout(source: Source, fields: Fields) -> str:
    switch.kill(source.ledger, fields["name"], fields.get("reason", ""))
    return f"/rollouts/{quote(fields['name'], safe='')}"
