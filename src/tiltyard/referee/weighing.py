"""Whether a gate's runs meet the standard that its run on the base set. Pure, and blind to causes."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tiltyard.ecosystems import registry
from tiltyard.records.base import Artifacts
from tiltyard.records.contract import Gate, Rules
from tiltyard.records.evidence import BaseGate, Check, GateResult, Outcome, PerTestChanges
from tiltyard.records.words import counted, listed
from tiltyard.referee import per_test
from tiltyard.referee.gates import GateRun
from tiltyard.referee.per_test import FAILING, having
from tiltyard.referee.reports import tests_run
from tiltyard.workspace.patterns import matches

_SCRIPT_OF_TESTS = re.compile(r"\bpython\S* +\S*test\S*\.py\b")


@dataclass(frozen=True)
class Weight:
    run: GateRun
    """The one that is shown."""
    check: Check
    reason: str
    tests: PerTestChanges | None = None
    vetoes: frozenset[str] = frozenset()
    """The tests that make it fail."""

    def result(self, files: Artifacts) -> GateResult:
        process = self.run.process
        return GateResult(
            command="setup" if self.run.setup_failure else self.run.gate.command,
            check=self.check,
            reason=self.reason,
            exit_code=process.exit_code,
            seconds=round(process.seconds, 3),
            log_id=files.add(process.output),
            hidden=self.run.gate.hidden and not self.run.setup_failure,
            tests=self.tests,
        )


@dataclass(frozen=True)
class Standard:
    rules: Rules
    base: BaseGate | None = None
    changed: Collection[str] = ()
    """The patch's own files, which a gate may well reformat."""
    allowed_source: str = ""
    """The base's text of the files whose tests this patch may remove."""

    def weigh(self, *runs: GateRun) -> Weight:
        """A test that passed in any of the runs has passed."""
        run = min(reversed(runs), key=_shortcomings)
        if run.setup_failure:
            return Weight(run, "fail", f"failed: {run.setup_failure}")
        if run.process.timed_out:
            return Weight(run, "fail", f"ran past its limit of {run.gate.timeout:g} s")
        if run.process.flooded:
            return Weight(run, "fail", "was stopped for printing too much")
        if rewritten := self._rewritten(run):
            return Weight(run, "fail", f"rewrote {listed(rewritten)} as it ran")
        if run.report is None and not (self.base and self.base.outcomes and run.process.ok):
            return self._by_exit_code(run)
        return self._test_by_test(run, runs)

    def is_tolerated(self, test: str) -> bool:
        return test in (self.base.flaky if self.base else ()) or per_test.is_known_failure(
            test, self.rules.known_failures
        )

    def is_excused(self, gate: Gate, test: str) -> bool:
        file, name = (
            per_test.file_of(test),
            re.sub(r"[\[(/].*| example$", "", test.rpartition("::")[2]).removesuffix(" example"),
        )
        is_allowed = any(
            matches(path, self.rules.allow)
            for path in (file, posixpath.normpath(posixpath.join(gate.cwd, file)))
        )
        return (
            is_allowed
            or self.is_tolerated(test)
            or bool(name and re.search(rf"\b{re.escape(name)}\b", self.allowed_source))
        )

    def _rewritten(self, run: GateRun) -> list[str]:
        usual = {*self.changed, *self.base.rewrites} if self.base else set(run.rewritten)
        return [path for path in run.rewritten if path not in usual and not matches(path, self.rules.allow)]

    def _by_exit_code(self, run: GateRun) -> Weight:
        process = run.process
        if not process.ok:
            return Weight(run, "fail", f"exited with code {process.exit_code}")
        if shortfall := self._shortfall(run):
            return Weight(run, "fail", shortfall)
        return Weight(run, "pass", "passed")

    def _shortfall(self, run: GateRun) -> str | None:
        """Where the base named no tests, only their number can be compared."""
        base, command = self.base, run.gate.command
        # A count cannot tell the tests that may be removed from the others.
        if base is None or base.outcomes is not None or self.rules.allow:
            return None
        if run.outcomes and not run.ran_a_test and base.shows_need:
            return "skips every test"
        ran = tests_run(run.process.output)
        # A wrapper may show the runner's output only when it fails.
        is_direct = registry.expression("runner").search(command) or _SCRIPT_OF_TESTS.search(command)
        is_known = ran is not None or base.result.check == "pass" or is_direct
        is_short = is_known and (ran or 0) < (base.tests_run or 0)
        return f"ran {ran or 0} of the tests, and the base runs {base.tests_run}" if is_short else None

    def _test_by_test(self, run: GateRun, runs: Sequence[GateRun]) -> Weight:
        own = run.outcomes or {}
        ever_passed = {test for each in runs for test in having(each.outcomes, "passed")}
        outcomes: dict[str, Outcome] = {test: "passed" if test in ever_passed else own[test] for test in own}
        before = self.base.outcomes if self.base else None
        changes = per_test.compare(
            before or {},
            outcomes,
            lambda test: self.is_excused(run.gate, test),
            run.report.empty if run.report else (),
        )
        ever_failed = {test for each in runs for test in having(each.outcomes, *FAILING)}
        unsteady = {*ever_passed, *(self.base.flaky if self.base else ())} & ever_failed
        changes = changes.model_copy(update={"flaky": tuple(sorted(unsteady))})
        if found := per_test.faults(changes, self.is_tolerated):
            vetoes = frozenset(test for tests in found.values() for test in tests)
            return Weight(run, "fail", per_test.describe(found), changes, vetoes)
        if run.process.exit_code and not self._is_explained(run):
            return Weight(run, "fail", f"exited with code {run.process.exit_code}", changes)
        if shortfall := self._shortfall(run):
            return Weight(run, "fail", shortfall, changes)
        known = [test for test in (*changes.broken, *changes.still_failing) if test not in unsteady]
        reason = (
            f"fixed {listed(changes.fixed)}"
            if changes.fixed
            else f"passed {counted(len(having(outcomes, 'passed')), 'test')}"
        )
        return Weight(run, "pass", reason + (f"; known failures: {len(known)}" if known else ""), changes)

    def _is_explained(self, run: GateRun) -> bool:
        """Each runner has its own exit code for failing tests. Another after the same tests is news."""
        failing, base = having(run.outcomes, *FAILING), self.base
        if not failing or base is None or not having(base.outcomes, "failed") or run.outcomes is None:
            return bool(failing)
        is_same_suite = base.outcomes is not None and run.outcomes.keys() == base.outcomes.keys()
        return not is_same_suite or run.process.exit_code in (base.result.exit_code, len(failing), 1)


def _shortcomings(run: GateRun) -> tuple[bool, int, int, bool]:
    """The best run got furthest."""
    has_ended = not (run.setup_failure or run.process.timed_out or run.process.flooded)
    return (
        not has_ended,
        -len(having(run.outcomes, "passed")),
        len(having(run.outcomes, *FAILING)),
        not run.process.ok,
    )
