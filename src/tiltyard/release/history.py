"""Keeps comparisons in the ledger, where there is one. A comparison never creates it."""

import os
from typing import TYPE_CHECKING, ClassVar

from tiltyard.config.project import Project
from tiltyard.records.base import Artifacts, Entry
from tiltyard.release.evidence.origin import Origin
from tiltyard.release.gate.record import Comparison
from tiltyard.release.terms import Verdict

if TYPE_CHECKING:
    from tiltyard.ledger.store import Ledger

STREAM = "releases"


class Compared(Entry):
    entry_type: ClassVar[str] = "release.compared"

    verdict: Verdict
    champion: str
    challenger: str
    question: str
    reasons: tuple[str, ...]
    evidence_hash: str
    comparison_id: str
    """The artifact that holds the whole `Comparison`."""
    origin: Origin | None = None

    @property
    def release(self) -> tuple[str, str, str]:
        return self.question, self.champion, self.challenger


def record_if_in_use(
    comparison: Comparison, origin: Origin, project: Project, url: str | None = None
) -> None:
    named = url or os.environ.get("TILTYARD_LEDGER")
    if not named and not project.state_path.is_dir():
        return
    from tiltyard.ledger.store import LEDGER_NAME, Ledger

    if named or (project.state_path / LEDGER_NAME).is_file():
        with Ledger.of(project, url) as ledger:
            record(ledger, comparison, origin)


def record(ledger: "Ledger", comparison: Comparison, origin: Origin | None = None) -> None:
    files = Artifacts()
    entry = Compared(
        verdict=comparison.verdict,
        champion=comparison.variants["champion"].name,
        challenger=comparison.variants["challenger"].name,
        question=comparison.release.question,
        reasons=tuple(map(str, comparison.findings)),
        evidence_hash=comparison.evidence_hash,
        comparison_id=files.add(comparison.model_dump_json()),
        origin=origin,
    )
    known = next((each for each in newest(ledger) if each.comparison_id == entry.comparison_id), None)
    if known is None or origin not in (None, known.origin):
        ledger.append(STREAM, entry, key=entry.evidence_hash, files=files)


def newest(ledger: "Ledger") -> list[Compared]:
    """The last word on each release. Those whose verdict is hold are waiting for a person."""
    return list({entry.release: entry for entry in ledger.entries(STREAM, Compared)}.values())


def stored(ledger: "Ledger", entry: Compared) -> Comparison:
    return Comparison.model_validate_json(ledger.artifact(entry.comparison_id))
