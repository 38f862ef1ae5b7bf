"""The paid half of an attempt: one worker on a stage of its own, and what it leaves there."""

import asyncio
import shlex
import time
import traceback
from dataclasses import dataclass
from functools import partial

from tiltyard.config.secrets import redact
from tiltyard.errors import TiltyardError
from tiltyard.records.base import Record, printable
from tiltyard.records.contract import Contract
from tiltyard.records.evidence import Baseline
from tiltyard.records.journal import BudgetExhaustedError, Journal
from tiltyard.records.usage import Usage
from tiltyard.records.workers import ProviderFault, WorkerReport
from tiltyard.referee.gates import run_gate
from tiltyard.referee.stage import Stage, open_stage
from tiltyard.workers.protocol import Assignment, Worker
from tiltyard.workspace.checkout import CaptureError
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.trees import Trees

WORK_KEY = "work"
WORKER_DONE = "collecting its work"
# A worker keeps to its own time limit, and so keeps its usage. This catches one that does not.
_GRACE_SECONDS = 30


class Work(Record):
    report: WorkerReport
    output: bytes = b""
    started_at: float
    seconds: float
    confinement: str = "none"


@dataclass
class _CallsOfWorker:
    """The journal that a worker sees. It notes whether the worker accounts for its own calls."""

    journal: Journal
    used: bool = False

    async def begin(self, key: str) -> str | None:
        self.used = True
        return await self.journal.begin(f"{WORK_KEY}/{key}")

    async def finish(self, key: str, result: str, usage: Usage) -> None:
        await self.journal.finish(f"{WORK_KEY}/{key}", result, usage)

    async def note(self, key: str, text: str) -> None:
        await self.journal.note(WORK_KEY, text)


async def do_work(
    worker: Worker,
    prompt: str,
    contract: Contract,
    baseline: Baseline,
    start_patch: bytes,
    journal: Journal,
    *,
    verbatim: bool = False,
) -> Work:
    """At most once for a journal: after a resume, finished work is read back."""
    calls = _CallsOfWorker(journal)
    await journal.note(WORK_KEY, "preparing")
    with scratch_folder() as folder:
        trees = Trees(contract.base, folder / "git") if contract.base else None
        tree = await asyncio.to_thread(trees.apply, start_patch) if trees and start_patch else None
        async with open_stage(contract, tree, trees=trees, import_roots=baseline.import_roots) as stage:
            # Only now, so that the budget is checked, and the intent recorded, when the spending starts.
            if (stored := await journal.begin(WORK_KEY)) is not None:
                return Work.model_validate_json(stored)
            await journal.note(WORK_KEY, "working")
            started_at, clock = time.time(), time.monotonic()
            report = await _report_of(worker, _assignment(stage, prompt, calls, verbatim))
            seconds = round(time.monotonic() - clock, 3)
            await journal.note(WORK_KEY, WORKER_DONE)
            report, output = await asyncio.to_thread(_collect, stage, report)
            confinement = stage.sandbox.confinement
            work = Work(
                report=report, output=output, started_at=started_at, seconds=seconds, confinement=confinement
            )
            await journal.finish(
                WORK_KEY, work.model_dump_json(), Usage(cost_usd=0) if calls.used else report.usage
            )
    return work


def _assignment(stage: Stage, prompt: str, journal: Journal, verbatim: bool) -> Assignment:
    gates = stage.contract.visible_gates if stage.checkout else ()
    return Assignment(
        prompt=prompt,
        product="patch" if stage.checkout else "text",
        folder=stage.folder,
        scratch=stage.scratch,
        sandbox=stage.sandbox,
        env=stage.env,
        journal=journal,
        timeout=stage.contract.timeout,
        gates=tuple(_from_the_root(stage.localised(gate.command), gate.cwd) for gate in gates),
        run_gates=partial(_run_visible_gates, stage) if gates else None,
        verbatim=verbatim,
    )


def _from_the_root(command: str, cwd: str) -> str:
    return command if cwd == "." else f"cd {shlex.quote(cwd)} && {command}"


async def _run_visible_gates(stage: Stage) -> tuple[bool, str]:
    for gate in stage.contract.visible_gates:
        if not (process := (await run_gate(stage, gate)).process).ok:
            return False, f"$ {gate.command}\n{process.output}"
    return True, "Every gate passes."


async def _report_of(worker: Worker, assignment: Assignment) -> WorkerReport:
    try:
        async with asyncio.timeout(assignment.timeout + _GRACE_SECONDS):
            return await worker.work(assignment)
    except TimeoutError:
        return WorkerReport(timed_out=True)
    except (BudgetExhaustedError, TiltyardError):
        raise
    except Exception as error:
        # A fault in one plug-in must not cost the other attempts.
        fault = ProviderFault(kind="machine", message=f"its adapter raised {type(error).__name__}: {error}")
        return WorkerReport(fault=fault, log=traceback.format_exc())


def _collect(stage: Stage, report: WorkerReport) -> tuple[WorkerReport, bytes]:
    report = WorkerReport.model_validate(_cleaned(report.model_dump(), stage.contract.secret_names))
    if stage.checkout is None:
        return report, report.text.strip().encode()
    trees = stage.checkout.trees
    try:
        patch = trees.patch(trees.base.tree, stage.checkout.capture())
    except CaptureError as error:
        return report.model_copy(update={"error": printable(str(error))}), b""
    if redact(text := patch.decode(errors="replace"), stage.contract.secret_names) != text:
        warning = "The patch holds what looks like a secret. Read it before you apply or share it."
        report = report.model_copy(update={"warnings": (*report.warnings, warning)})
    return report, patch


def _cleaned(value: object, secret_names: tuple[str, ...]) -> object:
    if isinstance(value, str):
        return redact(value, secret_names).encode(errors="replace").decode()
    if isinstance(value, dict):
        return {key: _cleaned(inner, secret_names) for key, inner in value.items()}
    return [_cleaned(inner, secret_names) for inner in value] if isinstance(value, tuple) else value
