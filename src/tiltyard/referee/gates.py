"""Running one gate on a stage, and what its run amounts to."""

import posixpath
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tiltyard.records.base import Artifacts
from tiltyard.records.contract import Gate, Rules
from tiltyard.records.evidence import BaseGate, Check, GateResult, Outcome, PerTestChanges
from tiltyard.referee import per_test, tallies
from tiltyard.referee.reports import NODE_HOOK, read_outcomes, reporting_variables, reports_in_checkout
from tiltyard.referee.stage import Stage
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.process import ProcessResult


@dataclass(frozen=True)
class GateRun:
    gate: Gate
    process: ProcessResult
    outcomes: dict[str, Outcome] | None

    def result(self, base: BaseGate | None, rules: Rules, files: Artifacts) -> GateResult:
        check, reason, tests = self._weigh(base, rules)
        return GateResult(
            command=self.gate.command,
            check=check,
            reason=reason,
            exit_code=self.process.exit_code,
            seconds=round(self.process.seconds, 3),
            log_id=files.add(self.process.output),
            hidden=self.gate.hidden,
            tests=tests,
        )

    def _weigh(self, base: BaseGate | None, rules: Rules) -> tuple[Check, str, PerTestChanges | None]:
        process = self.process
        if process.timed_out:
            return "fail", f"ran past its limit of {self.gate.timeout:g} s", None
        if process.flooded:
            return "fail", "was stopped for printing too much", None
        if process.exit_code and process.output.startswith("bwrap: "):
            return "invalid", f"could not be confined: {process.output.splitlines()[0]}", None
        before = base.outcomes if base else None
        if self.outcomes is None and not (before and process.ok):
            return *self._without_report(base, rules), None

        def excused(test_id: str) -> bool:
            file = per_test.file_of(test_id)
            paths = (file, posixpath.normpath(posixpath.join(self.gate.cwd, file)))
            is_allowed = any(matches(path, rules.allow) for path in paths)
            return is_allowed or per_test.is_known_failure(test_id, rules.known_failures)

        changes = per_test.compare(before or {}, self.outcomes or {}, excused)
        return *per_test.check_tests(changes, rules.known_failures, process.exit_code), changes

    def _without_report(self, base: BaseGate | None, rules: Rules) -> tuple[Check, str]:
        if not self.process.ok:
            return "fail", f"exited with code {self.process.exit_code}"
        # A count cannot tell the tests that may be removed from the others.
        if base and base.tests_run and not rules.allow:
            base_passed = base.result.check == "pass"
            output = self.process.output
            if fewer := tallies.shortfall(self.gate.command, output, base.tests_run, base_passed=base_passed):
                return "fail", fewer
        return "pass", "passed"


async def run_gate(stage: Stage, gate: Gate, *, answer: str | None = None) -> GateRun:
    """A text task's `answer` comes on stdin, and in the file named by $TILTYARD_ANSWER."""
    folder = Path(tempfile.mkdtemp(dir=stage.scratch))
    env = {"CI": "true", **reporting_variables(folder, stage.env)}
    if answer is not None:
        env["TILTYARD_ANSWER"] = str(stage.scratch / "answer.txt")
        Path(env["TILTYARD_ANSWER"]).write_text(answer, errors="replace")
    if gate.hidden:
        _lay_hidden_files(stage)
    for stale in reports_in_checkout(gate, stage.folder):
        stale.unlink()
    process = await stage.reading(NODE_HOOK).run(
        gate.command, timeout=gate.timeout, cwd=gate.cwd, network=gate.network, env=env, stdin=answer or ""
    )
    reports = [*sorted(folder.iterdir()), *reports_in_checkout(gate, stage.folder)] if folder.is_dir() else []
    return GateRun(gate, process, read_outcomes(reports, stage.folder))


def cheap_first(gates: Sequence[Gate], on_base: Sequence[BaseGate]) -> list[int]:
    """Indices by time on the base. Hidden gates go last, and none overtakes a gate that builds files."""

    def place(index: int) -> tuple[bool, int, bool, float]:
        builders_before = sum(earlier.leaves_files for earlier in on_base[:index])
        return (
            gates[index].hidden,
            builders_before,
            on_base[index].leaves_files,
            on_base[index].result.seconds,
        )

    return sorted(range(len(gates)), key=place)


def _lay_hidden_files(stage: Stage) -> None:
    for file in stage.contract.hidden_files:
        target = stage.folder / file.path
        for step in (*reversed(target.parents), target):
            # A link that a candidate left on the way would lead the write out of the checkout.
            if step.is_relative_to(stage.folder) and (step.is_symlink() or step.is_file()):
                step.unlink()
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.content)
        target.chmod(0o755 if file.executable else 0o644)
