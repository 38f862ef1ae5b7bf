"""Jobs for the referee alone. They spend nothing."""

from functools import partial

from tiltyard.attempts.job import Evidence, Job
from tiltyard.records.base import Artifacts
from tiltyard.records.evidence import Baseline, Findings
from tiltyard.records.journal import Journal
from tiltyard.referee.baseline import take_baseline
from tiltyard.referee.examination import Referee
from tiltyard.workspace.host_lock import host_busy


class BaselineJob(Job[Baseline]):
    async def run(self, journal: Journal) -> Evidence[Baseline]:
        files = Artifacts()
        async with host_busy():
            return Evidence(found=await take_baseline(self.contract, files), files=files)


class RefereeJob(Job[Findings]):
    """Holds any patch, or answer, to a contract."""

    baseline: Baseline
    output: bytes

    async def run(self, journal: Journal) -> Evidence[Findings]:
        referee = Referee(self.contract, self.baseline, partial(journal.note, "referee"))
        async with host_busy():
            return Evidence(found=await referee.examine(self.output), files=referee.files)
