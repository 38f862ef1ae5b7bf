"""What all agent programs share: the check, the confined process, and the report."""

import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from tiltyard.errors import UsageError
from tiltyard.models.faults import tidy_message
from tiltyard.records.providers import ModelSettings
from tiltyard.records.workers import ProviderFault, WorkerReport, WorkerSpec
from tiltyard.workers.agents.access import Access
from tiltyard.workers.command import crash_of, own_variables, unset_variable_warnings
from tiltyard.workers.protocol import Assignment
from tiltyard.workers.remarks import HOW_TO_REMARK, paragraphs, with_remarks
from tiltyard.workspace.process import KEPT_OUTPUT_BYTES, ProcessResult, run_process
from tiltyard.workspace.toolchains import program_paths

# Usage is summed from events, so far more is read than the log keeps.
_READ_BYTES = 64 << 20


class AgentWorker(ABC):
    """A subclass says how its program signs in, how it is started, and how to read what it prints."""

    program: ClassVar[str]
    how_to_install: ClassVar[str]
    how_to_sign_in: ClassVar[str]

    def __init__(self, spec: WorkerSpec, models: ModelSettings) -> None:
        self.spec = spec
        self.models = models
        self.model = spec.target

    @abstractmethod
    def access(self) -> Access:
        """Look at files and variables only."""

    @abstractmethod
    def arguments(self, assignment: Assignment) -> list[str]:
        """For a headless run that reads its prompt from stdin."""

    @abstractmethod
    def read(self, result: ProcessResult, assignment: Assignment) -> WorkerReport:
        """The closing text, the usage, and any fault or error. The output may be cut off anywhere."""

    def defaults(self, assignment: Assignment) -> dict[str, str]:
        """Variables for the program, where the user has not set them."""
        return {}

    def confirms_signed_out(self) -> bool:
        """Asked when no login was found. A program that can tell has the last word."""
        return True

    def prompt(self, assignment: Assignment) -> str:
        return paragraphs(
            self.spec.instructions, assignment.prompt, "" if assignment.verbatim else HOW_TO_REMARK
        )

    def check(self) -> list[str]:
        name = self.spec.name
        if shutil.which(self.program) is None:
            message = f"Worker {name} needs the program `{self.program}`, which is not on PATH."
            raise UsageError("missing_program", message, f"Install it with `{self.how_to_install}`.")
        access = self.access()
        if not (access.signed_in or own_variables(self.spec.env)) and self.confirms_signed_out():
            message = f"Worker {name} runs `{self.program}`, which has no login and no key."
            raise UsageError("missing_key", message, self.how_to_sign_in)
        warnings = unset_variable_warnings(self.spec)
        if key := access.stray_key:
            warnings.append(
                f"Worker {name} will be billed to ${key}, although `{self.program}` has a subscription. "
                f"Run `unset {key}` to use the subscription."
            )
        return warnings

    async def work(self, assignment: Assignment) -> WorkerReport:
        access = self.access()
        program = Path(shutil.which(self.program) or self.program).absolute()
        model = ["--model", self.model] if self.model else []
        result = await run_process(
            [str(program), *self.arguments(assignment), *model, *self.spec.args],
            cwd=assignment.folder,
            env={
                **self.defaults(assignment),
                **assignment.env,
                **own_variables(self.spec.env),
                **access.keys,
            },
            timeout=assignment.timeout,
            stdin=self.prompt(assignment),
            sandbox=assignment.sandbox.allowing(
                read_only=[*program_paths(program, Path.home()), *access.settings],
                writable=[assignment.folder, assignment.scratch, *access.logins],
            ),
            keep_bytes=_READ_BYTES,
        )
        report = _completed(self.read(result, assignment), result, access)
        return report if assignment.verbatim else with_remarks(report)


def _completed(report: WorkerReport, result: ProcessResult, access: Access) -> WorkerReport:
    fault, crash = report.fault, crash_of(result)
    if crash and not (fault or report.error or report.text or report.usage.calls or result.flooded):
        # A flag that this version lacks, or a broken installation, says nothing about the model.
        fault = ProviderFault(kind="machine", message=tidy_message(f"the program {crash}"))
    outcome = {
        "usage": report.usage.model_copy(update={"notional": access.subscription}),
        "fault": fault,
        "error": None if fault else report.error or crash,
        "timed_out": result.timed_out and fault is None,
        "log": result.output[-KEPT_OUTPUT_BYTES:],
    }
    return report.model_copy(update=outcome)
