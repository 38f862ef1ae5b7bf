"""The contract of each case. One that names a commit, as a mined task does, ends in a patch."""

from dataclasses import dataclass
from functools import cached_property

from tiltyard.config.project import Project
from tiltyard.config.settings import Settings
from tiltyard.records.contract import Contract
from tiltyard.runs.planning.contracts import freeze_contract
from tiltyard.runs.planning.options import ContractOptions
from tiltyard.suites.task_contracts import task_contract
from tiltyard.suites.tasks import task_from_row
from tiltyard.tables.reader import Row
from tiltyard.workspace.snapshot import head_commit, snapshot_of_revision


@dataclass(frozen=True)
class Contracts:
    project: Project
    settings: Settings
    options: ContractOptions

    def of(self, row: Row) -> Contract:
        if not row.text("commit", "base"):
            return self._for_text
        contract = task_contract(self.project, self._for_patch, task_from_row(row))
        if not contract.rules.gates:
            raise row.error("the task has no gate, so any patch would pass.", "Add a gates column.")
        return contract

    @cached_property
    def _for_text(self) -> Contract:
        return freeze_contract(self.project, self.settings, self.options, None)

    @cached_property
    def _for_patch(self) -> Contract:
        head = snapshot_of_revision(self.project, head_commit(self.project))
        return freeze_contract(self.project, self.settings, self.options, head)
