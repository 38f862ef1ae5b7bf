"""A measurement in the terminal."""

from dataclasses import dataclass

from tiltyard.cli.output import console, new_table, plain, progress, say
from tiltyard.records.journal import MemoryJournal
from tiltyard.records.measuring import Finding, Measurement, describe_gain

_STYLES: dict[Finding, str] = {"improved": "green", "worse": "red", "unchanged": "", "inconclusive": "yellow"}
_UNITS = {"wall": " s", "cpu": " s", "memory": " MiB"}


@dataclass
class SpokenJournal(MemoryJournal):
    async def note(self, key: str, text: str) -> None:
        progress(text)


def show_measurement(found: Measurement) -> None:
    say(f"{found.verdict.upper()}: the candidate {found.reason}.", f"bold {_STYLES[found.verdict]}")
    show_conditions(found)
    if found.guardrails:
        table = new_table("guardrail", "workload", "gain (95%)", "may lose", "check")
        for each in found.guardrails:
            gain = describe_gain(each.gain, each.interval)
            table.add_row(plain(each.metric), plain(each.workload), gain, f"{each.tolerance:.0%}", each.check)
        console().print(table)


def show_conditions(found: Measurement) -> None:
    unit = _UNITS.get(found.metric.name, "")
    source = "the fresh confirmation alone" if found.confirmed else "the screen, with nothing confirmed"
    say(f"Median {found.metric}: {found.baseline:.4g}{unit} before, {found.candidate:.4g}{unit} after.")
    say(f"{found.runs} runs; the figures are from {source}.", "dim")
    say(
        f"The host drifted {found.drift:.0%}. A gain of {found.detectable:.1%} or more could have been seen.",
        "dim",
    )
