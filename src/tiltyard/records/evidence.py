"""What the referee found: on the base, and on each attempt."""

from typing import ClassVar, Literal

from pydantic import Field

from tiltyard.records.base import Entry, Record
from tiltyard.records.measuring import Measurement
from tiltyard.records.proof import Check, ProofStep
from tiltyard.records.usage import Usage
from tiltyard.records.workers import ProviderFault

Status = Literal["passed", "failed", "disqualified", "needs_review", "asked", "invalid"]
Outcome = Literal["passed", "failed", "skipped", "unloadable"]
"""Of one test. `unloadable` stands for a whole file or package that could not be imported or compiled."""
WHOLE_BUILD = "(build)"
"""The id under which that is said of the project, where a runner does not say which part failed."""
NO_TESTS_EXIT = 5
"""Of pytest and unittest."""


class PerTestChanges(Record):
    """Test ids, against the same gate on the base."""

    total: int = 0
    fixed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    still_failing: tuple[str, ...] = ()
    """New tests that fail are here too."""
    missing: tuple[str, ...] = ()
    newly_skipped: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()
    retitled: tuple[str, ...] = ()
    """The base's ids of tests in whose place another runs."""


class GateResult(Record):
    command: str
    check: Check
    reason: str
    exit_code: int | None = None
    seconds: float = 0.0
    log_id: str | None = None
    hidden: bool = False
    tests_from: Literal["candidate", "base"] = "candidate"
    tests: PerTestChanges | None = None


class BaseGate(Record):
    result: GateResult
    outcomes: dict[str, Outcome] | None = None
    """By test id. None when the runner wrote no report."""
    tests_run: int | None = None
    """By the summary that the runner printed, where it wrote no report."""
    leaves_files: bool = False
    """Later gates may need those files, so none of them can be moved ahead of this one."""
    flaky: tuple[str, ...] = ()
    """Tests that both failed and passed on the base. They are `passed` in `outcomes`."""
    is_unsteady: bool = False
    """The same of a gate with no per-test report."""
    failures: dict[str, str] = Field(default_factory=dict)
    """For each test that always failed with the same message, that message's hash."""
    last_words: str | None = None
    """The same of the last line of a gate that always failed with no report."""
    test_files: tuple[str, ...] = ()
    """The files in which the runner found tests."""
    rewrites: tuple[str, ...] = ()
    """The tracked files that the gate itself changes."""
    ports: tuple[int, ...] = ()
    """The fixed ports that it listens on."""
    awaits_tests: bool = False
    """It names tests that the task is to write."""
    times_failed: int = 0
    """The undisturbed runs that failed with these outcomes, with those of earlier checks of this base."""

    @property
    def shows_need(self) -> bool:
        """It fails, and not merely for finding no test, which any empty test would cure."""
        found_none = self.result.exit_code == NO_TESTS_EXIT and (self.outcomes == {} or self.tests_run == 0)
        return self.result.check != "pass" and not (found_none or self.awaits_tests)


class Baseline(Entry):
    """The gates on the unchanged base, in the contract's order."""

    entry_type: ClassVar[str] = "baseline"

    gates: tuple[BaseGate, ...] = ()
    import_roots: tuple[str, ...] = ()
    """Folders of the checkout that go on PYTHONPATH, ahead of any installed copy of the project."""
    notes: tuple[str, ...] = ()
    cannot_run: str | None = None
    """Why setup or a gate does not work at all, whatever the patch."""
    output: str = ""
    """The start and end of what it printed then."""
    has_setup_failed: bool = False
    invalid: str | None = None
    """Why the gates, though they run, would not be testing the candidate."""

    @property
    def shows_need(self) -> bool:
        """Some gate fails here. Whether the gates are weak without that is for `Contract.is_weak`."""
        return any(gate.shows_need for gate in self.gates)


class FileChange(Record):
    path: str
    status: Literal["added", "deleted", "modified"]
    lines_added: int = 0
    lines_removed: int = 0


class Findings(Record):
    """The referee's evidence about one patch or answer, and the status that follows from it."""

    status: Status
    reason: str
    files: tuple[FileChange, ...] = ()
    gates: tuple[GateResult, ...] = ()
    protected_edits: tuple[str, ...] = ()
    guarded_edits: tuple[str, ...] = ()
    fixes: tuple[str, ...] | None = None
    """Tests that its worker did not write, or whole gates, that fail on the base and pass with its patch.

    None in older ledgers.
    """
    changes_code: bool = True
    """False if it holds only comments, layout, tests, documents or scratch, and fixes nothing."""
    has_tests: bool = True
    """It adds or changes tests."""
    proving_tests: tuple[str, ...] = ()
    """The candidate's own tests that fail on the base and pass with its patch."""
    weakened_tests: tuple[str, ...] = Field(default=(), exclude_if=lambda tests: not tests)
    """Those that it fixes, and also rewrites so that they would pass without the fix."""
    api_changes: tuple[str, ...] = ()
    measurement: Measurement | None = None
    """Where a benchmark had a say."""
    steps: tuple[ProofStep, ...] = Field(default=(), exclude_if=lambda steps: not steps)
    """Evidence with no field of its own. Left out when empty, since older versions refuse the field."""

    def with_step(self, step: ProofStep) -> "Findings":
        return self.model_copy(update={"steps": (*self.steps, step)})


class Attempt(Entry):
    """One worker on one task. A later entry with the same id, from a recheck, takes its place."""

    entry_type: ClassVar[str] = "attempt"

    attempt_id: str
    worker: str
    worker_spec: str
    worker_version: str
    findings: Findings
    started_at: float
    seconds: float
    """The worker's time and the referee's."""
    worker_seconds: float | None = None
    author: str | None = None
    """For work made elsewhere, the worker that the user credits with it."""
    usage: Usage = Field(default_factory=Usage)
    confinement: str = "none"
    prompt_id: str | None = None
    output_id: str | None = None
    """The patch against the base, or the text answer."""
    scratch: tuple[str, ...] = ()
    """Files that were left out of that patch."""
    maybe_scratch: tuple[str, ...] = ()
    """Files that stay in it, though they may be scratch too."""
    with_scratch_id: str | None = None
    """The patch with nothing left out."""
    log_id: str | None = None
    remarks: str = ""
    """What the worker said of its work. Shown, never scored."""
    claimed_gain: float | None = None
    question: str | None = None
    follow_ups: tuple[str, ...] = ()
    fault: ProviderFault | None = None
    warnings: tuple[str, ...] = ()
    answered_by: tuple[str, ...] = ()
    """The models that its provider says answered."""

    def patch_id(self, *, with_scratch: bool) -> str | None:
        return (self.with_scratch_id if with_scratch else None) or self.output_id

    @property
    def was_made_elsewhere(self) -> bool:
        return not self.worker_spec

    @property
    def status(self) -> Status:
        return self.findings.status

    @property
    def reason(self) -> str:
        return self.findings.reason

    @property
    def cost_usd(self) -> float | None:
        return self.usage.cost_usd
