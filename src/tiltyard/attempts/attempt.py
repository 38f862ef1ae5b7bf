"""One attempt: a worker in a checkout of its own, and then the referee."""

import asyncio
import contextlib
import time
import traceback
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import Field

from tiltyard.attempts.job import Job, JobResult
from tiltyard.attempts.measuring import benchmarked
from tiltyard.config.secrets import redact
from tiltyard.errors import TiltyardError
from tiltyard.models.faults import with_blame
from tiltyard.records.base import Artifacts, Record, printable
from tiltyard.records.contract import Contract, Goal, in_folder
from tiltyard.records.evidence import Attempt, Baseline, Findings
from tiltyard.records.journal import BudgetExhaustedError, Journal, allowance_of
from tiltyard.records.providers import ModelSettings
from tiltyard.records.usage import Usage
from tiltyard.records.words import without_colour
from tiltyard.records.workers import FaultKind, ProviderFault, WorkerReport, WorkerSpec
from tiltyard.referee.blame import why_worker_was_let_down
from tiltyard.referee.examination import Referee
from tiltyard.referee.gates import run_gate
from tiltyard.referee.neighbours import working
from tiltyard.referee.preparation import prepare_checkout
from tiltyard.referee.prepared_checkout import PreparedCheckout, SetupError, in_thread
from tiltyard.referee.scratch_files import Tidied, tidy
from tiltyard.workers.protocol import Assignment, Progress, Worker, load_worker
from tiltyard.workspace.checkout import CaptureError
from tiltyard.workspace.git import GitError
from tiltyard.workspace.guard import is_disk_full, scratch_folder
from tiltyard.workspace.locks import host_busy
from tiltyard.workspace.trees import Trees

_LONGEST_REMARKS = 4000
WORK_KEY = "work"
COLLECT_KEY = "collect"
"""A note under this key says that the worker has ended."""
OUTPUT_KEY, SPENT_KEY = "output", "spent"
"""Notes under these hold the end of what the worker has printed, and its `Usage` so far."""
_RELAY_SECONDS = 0.25
# A worker keeps to its own time limit, and so keeps its usage. This catches one that does not.
_GRACE_SECONDS = 30


class Work(Record):
    report: WorkerReport
    output: bytes = b""
    started_at: float
    seconds: float
    confinement: str = "none"
    left_out: tuple[str, ...] = ()
    """What is not in the patch, or deserves a look, and why."""
    was_disk_full: bool = False


class AttemptJob(Job[Attempt]):
    """Raises `BudgetExhaustedError` when it may not start or go on; all else that goes wrong is evidence."""

    attempt_id: str
    worker: WorkerSpec
    prompt: str
    goal: Goal = Field(default_factory=Goal)
    baseline: Baseline = Field(default_factory=Baseline)
    models: ModelSettings = Field(default_factory=ModelSettings)
    start_patch: bytes = b""
    """Earlier work to build on. The attempt's own patch is still against the base."""
    verbatim: bool = False
    """The worker is told nothing but its instructions and the prompt, as it would be in production."""

    @property
    def payee(self) -> str:
        return self.worker.spec

    def check(self) -> None:
        load_worker(self.worker, self.models).check()

    async def run(self, journal: Journal) -> JobResult[Attempt]:
        referee = Referee(self.contract, self.baseline, partial(journal.note, "referee"), self.goal)
        worker = load_worker(self.worker, self.models)
        async with host_busy():
            try:
                work = await do_work(
                    worker,
                    self.prompt,
                    self.contract,
                    self.baseline,
                    self.start_patch,
                    journal,
                    verbatim=self.verbatim,
                    is_subscribed=self.worker.subscription,
                )
            except (SetupError, GitError, OSError) as error:
                return self.lost(str(error), kind="machine")
            tidied, clock = Tidied(work.output), time.monotonic()
            try:
                tidied = await asyncio.to_thread(tidy, work.output, self.contract, self.goal)
                findings = await self._findings(work, tidied.patch, referee)
                if tidied.left_out and findings.status != "passed":
                    # Nothing names those files, but only the gates can tell that nothing needs them.
                    whole = await self._findings(work, work.output, referee)
                    is_loss_in_doubt = findings.status == "failed" and whole.status != "failed"
                    if whole.status == "passed" or is_loss_in_doubt:
                        tidied, findings = Tidied(work.output), whole
            except (GitError, OSError) as error:
                findings = Findings(status="invalid", reason=f"the referee could not test it: {error}")
        findings = await benchmarked(self.contract, self.baseline, tidied.patch, findings, journal)
        return self._evidence(work, tidied, findings, referee.files, time.monotonic() - clock)

    def lost(self, why: str, kind: FaultKind = "lost") -> JobResult[Attempt]:
        """The evidence for an attempt that the machine, not the worker, let down."""
        report = WorkerReport(fault=ProviderFault(kind=kind, message=why))
        work = Work(report=report, started_at=time.time(), seconds=0.0)
        return self._evidence(work, Tidied(b""), Findings(status="invalid", reason=why), Artifacts())

    async def _findings(self, work: Work, output: bytes, referee: Referee) -> Findings:
        report = work.report
        if report.timed_out and not report.fault:
            return Findings(status="failed", reason=f"ran past the time limit of {self.contract.timeout:g} s")
        # A patch can be tested whatever became of its worker. An answer that was broken off cannot.
        is_broken_off = self.contract.base is None and (report.fault or report.error or report.question)
        findings = await referee.examine(b"" if is_broken_off else output)
        if findings.status in ("passed", "disqualified"):
            return findings
        if report.fault:
            return findings.model_copy(update={"status": "invalid", "reason": report.fault.message})
        if cause := why_worker_was_let_down(report, work.was_disk_full):
            return findings.model_copy(update={"status": "invalid", "reason": cause})
        if report.question:
            return findings.model_copy(update={"status": "asked", "reason": f"asked: {report.question}"})
        if report.error and not findings.files:
            return findings.model_copy(update={"reason": report.error})
        if findings.status == "failed" and work.left_out:
            return findings.model_copy(
                update={"reason": " ".join([f"{findings.reason}.", *work.left_out]).removesuffix(".")}
            )
        return findings

    def _evidence(
        self, work: Work, tidied: Tidied, findings: Findings, files: Artifacts, referee_seconds: float = 0.0
    ) -> JobResult[Attempt]:
        report = work.report
        attempt = Attempt(
            attempt_id=self.attempt_id,
            worker=self.worker.name,
            worker_spec=redact(self.worker.spec, self.contract.secret_names),
            worker_version=self.worker.version,
            findings=findings,
            started_at=work.started_at,
            seconds=round(work.seconds + referee_seconds, 3),
            worker_seconds=work.seconds,
            usage=report.usage,
            confinement=work.confinement,
            prompt_id=files.add(redact(self.prompt, self.contract.secret_names)),
            output_id=files.add(tidied.patch) if tidied.patch else None,
            scratch=tidied.left_out,
            maybe_scratch=tidied.doubtful,
            with_scratch_id=files.add(work.output) if tidied.left_out else None,
            log_id=files.add(report.log) if report.log else None,
            remarks=report.text.strip()[-_LONGEST_REMARKS:] if self.contract.base else "",
            claimed_gain=report.claimed_gain,
            question=report.question,
            follow_ups=report.follow_ups,
            fault=report.fault,
            answered_by=report.answered_by,
            warnings=(*report.warnings, *work.left_out),
        )
        return JobResult(found=attempt, files=files)


# The paid half: the worker in a checkout of its own, and what it leaves there.


async def do_work(
    worker: Worker,
    prompt: str,
    contract: Contract,
    baseline: Baseline,
    start_patch: bytes,
    journal: Journal,
    *,
    verbatim: bool = False,
    is_subscribed: bool = False,
) -> Work:
    """At most once for a journal: after a resume, finished work is read back."""
    calls = _CallsOfWorker(journal, is_subscribed)
    await journal.note(WORK_KEY, "preparing")
    with scratch_folder() as folder:
        trees = Trees(contract.base, folder / "git") if contract.base else None
        tree = await asyncio.to_thread(trees.apply, start_patch) if trees and start_patch else None
        async with prepare_checkout(
            contract, tree, trees=trees, import_roots=baseline.import_roots, for_worker=True
        ) as prepared:
            # Only now, so that the budget is checked, and the intent recorded, when the spending starts.
            if (stored := await journal.begin(WORK_KEY)) is not None:
                return Work.model_validate_json(stored)
            left = await allowance_of(journal, WORK_KEY)
            async with working():
                await journal.note(WORK_KEY, "working")
                started_at, clock = time.time(), time.monotonic()
                assignment = _assignment(prepared, baseline, prompt, calls, verbatim, left)
                async with _relayed(assignment.progress, prepared, calls):
                    report = await _report_of(worker, assignment)
                report = report.model_copy(update={"usage": calls.labelled(report.usage)})
                work = Work(
                    report=WorkerReport.model_validate(_cleaned(report.model_dump(), prepared)),
                    started_at=started_at,
                    seconds=round(time.monotonic() - clock, 3),
                    confinement=prepared.sandbox.confinement,
                    was_disk_full=is_disk_full(prepared.folder, prepared.scratch),
                )
            await journal.note(COLLECT_KEY, "collecting its work")
            work = await in_thread(_with_output, work, prepared)
            await journal.finish(
                WORK_KEY, work.model_dump_json(), Usage(cost_usd=0) if calls.used else report.usage
            )
    return work


@contextlib.asynccontextmanager
async def _relayed(
    progress: Progress, prepared: PreparedCheckout, calls: "_CallsOfWorker"
) -> AsyncIterator[None]:
    """Passes on what has changed, without its secrets, and once more when the worker ends or is cancelled."""
    told: dict[str, str] = {}

    async def tell() -> None:
        output = prepared.redacted(printable(progress.output.decode(errors="replace")))
        last_line = without_colour(output.rstrip().rpartition("\n")[2]).rpartition("\r")[2]
        notes = {
            SPENT_KEY: calls.labelled(progress.usage()).model_dump_json() if progress.usage else "",
            OUTPUT_KEY: output,
            WORK_KEY: prepared.redacted(printable(progress.step)) if progress.step else last_line,
        }
        for key, text in notes.items():
            if text and told.get(key) != text:
                told[key] = text
                await calls.journal.note(key, text)

    async def keep_telling() -> None:
        while True:
            await asyncio.sleep(_RELAY_SECONDS)
            await tell()

    relay = asyncio.create_task(keep_telling())
    try:
        yield
    finally:
        relay.cancel()
        await tell()


@dataclass
class _CallsOfWorker:
    """The journal that a worker sees. It notes whether the worker accounts for its own calls."""

    journal: Journal
    is_subscribed: bool
    used: bool = False

    def labelled(self, usage: Usage) -> Usage:
        return usage.model_copy(update={"notional": usage.notional or self.is_subscribed})

    async def begin(self, key: str) -> str | None:
        self.used = True
        return await self.journal.begin(f"{WORK_KEY}/{key}")

    async def finish(self, key: str, result: str, usage: Usage) -> None:
        await self.journal.finish(f"{WORK_KEY}/{key}", result, self.labelled(usage))

    async def note(self, key: str, text: str) -> None:
        await self.journal.note(WORK_KEY, text)


def _assignment(
    prepared: PreparedCheckout,
    baseline: Baseline,
    prompt: str,
    journal: Journal,
    verbatim: bool,
    budget_usd: float | None,
) -> Assignment:
    gates = prepared.contract.visible_gates if prepared.checkout else ()
    return Assignment(
        prompt=prompt,
        product="patch" if prepared.checkout else "text",
        folder=prepared.folder,
        scratch=prepared.scratch,
        sandbox=prepared.sandbox,
        env=prepared.environment(),
        journal=journal,
        timeout=prepared.contract.timeout,
        gates=tuple(in_folder(prepared.localised(gate.command, gate.cwd), gate.cwd) for gate in gates),
        run_gates=partial(_run_visible_gates, prepared, baseline) if gates else None,
        verbatim=verbatim,
        budget_usd=budget_usd,
        trusted_hooks=prepared.contract.trusted_hooks,
        project=Path(prepared.contract.base.repo) if prepared.contract.base else None,
    )


async def _run_visible_gates(prepared: PreparedCheckout, baseline: Baseline) -> tuple[bool, str]:
    ports = {port for gate in baseline.gates for port in gate.ports}
    for gate in prepared.contract.visible_gates:
        if not (process := (await run_gate(prepared, gate, fixed_ports=ports)).process).ok:
            return False, f"$ {gate.command}\n{process.output}"
    return True, "Every gate passes."


async def _report_of(worker: Worker, assignment: Assignment) -> WorkerReport:
    try:
        async with asyncio.timeout(assignment.timeout + _GRACE_SECONDS):
            return with_blame(await worker.work(assignment))
    except TimeoutError:
        return WorkerReport(timed_out=True)
    except (BudgetExhaustedError, TiltyardError):
        raise
    except Exception as error:
        # A fault in one plug-in must not cost the other attempts.
        fault = ProviderFault(kind="machine", message=f"its adapter raised {type(error).__name__}: {error}")
        return WorkerReport(fault=fault, log=traceback.format_exc())


def _with_output(work: Work, prepared: PreparedCheckout) -> Work:
    report = work.report
    if prepared.checkout is None:
        return work.model_copy(update={"output": report.text.strip().encode()})
    trees = prepared.checkout.trees
    report = report.model_copy(update={"warnings": (*report.warnings, *prepared.mend_users_environment())})
    try:
        capture = prepared.checkout.capture()
    except CaptureError as error:
        return work.model_copy(update={"report": report.model_copy(update={"error": printable(str(error))})})
    patch = trees.patch(trees.base.tree, capture.tree)
    if prepared.redacted(text := patch.decode(errors="replace")) != text:
        warning = "The patch holds what looks like a secret. Read it before you apply or share it."
        report = report.model_copy(update={"warnings": (*report.warnings, warning)})
    return work.model_copy(
        update={"report": report, "output": patch, "left_out": tuple(map(printable, capture.remarks))}
    )


def _cleaned(value: object, prepared: PreparedCheckout) -> object:
    if isinstance(value, str):
        return prepared.redacted(value).encode(errors="replace").decode()
    if isinstance(value, dict):
        return {key: _cleaned(inner, prepared) for key, inner in value.items()}
    return [_cleaned(inner, prepared) for inner in value] if isinstance(value, tuple) else value
