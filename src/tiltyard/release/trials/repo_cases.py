"""Cases that end in a patch."""

from dataclasses import replace

from tiltyard.config.project import Project
from tiltyard.config.settings import Settings
from tiltyard.records.contract import Contract
from tiltyard.runs.contracts import freeze_contract
from tiltyard.runs.options import ContractOptions
from tiltyard.tables.reader import Row
from tiltyard.workspace.snapshot import isolate, snapshot_of_revision


def contract_of(row: Row, project: Project, settings: Settings, options: ContractOptions) -> Contract | None:
    """None for a text case, which names no base commit."""
    if not (revision := row.text("base")):
        return None
    base = isolate(project, snapshot_of_revision(project, revision))
    return freeze_contract(
        project, settings, replace(options, gates=row.items("gates", "\n") or options.gates), base
    )
