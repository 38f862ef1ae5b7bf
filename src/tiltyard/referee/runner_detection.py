"""Code that asks whether a test is running it, and so may pass the gates and still be wrong in use."""

import asyncio
import re
from collections.abc import Iterator

from tiltyard.ecosystems import registry
from tiltyard.records.base import printable
from tiltyard.records.evidence import Findings
from tiltyard.records.proof import ProofStep
from tiltyard.records.words import listed
from tiltyard.referee.gate_runner import Candidate
from tiltyard.referee.guarded import is_test_material, with_tests_of
from tiltyard.workspace.patterns import matches

_STEP = "under test"
_DETECTION = re.compile(
    r"""["'](?:_?pytest|unittest)["'] (?:not )?in .{0,40}(?:modules|argv)"""
    r"""|modules(?:\.get\(|\[)["']pytest["']"""
    r"|PYTEST_CURRENT_TEST|PYTEST_VERSION|JEST_WORKER_ID|env\.VITEST|NODE_TEST_CONTEXT"
    r"""|NODE_ENV *[!=]==? *["']test["']|testing\.Testing\(\)|flag\.Lookup\("test\.|cfg!\((?:not\()?test\)"""
    r"|cfg\(not\(test\)\)|surefire\.test\.class\.path"
)


async def with_runner_detection(candidate: Candidate, findings: Findings) -> Findings:
    if findings.status != "passed" or not (paths := await asyncio.to_thread(list, _detecting(candidate))):
        return findings
    finding = printable(f"its code in {listed(paths)} asks whether a test is running it")
    return findings.with_step(ProofStep(name=_STEP, check="fail", finding=finding))


def runner_detection(findings: Findings) -> str | None:
    return next((step.finding for step in findings.steps if step.name == _STEP), None)


def _detecting(candidate: Candidate) -> Iterator[str]:
    """The source files that ask more often than they did on the base."""
    trees, rules = candidate.trees, candidate.runner.contract.rules

    def count(tree: str, path: str) -> int:
        source = (trees.read(tree, path) or b"").decode(errors="replace")
        return len(_DETECTION.findall(with_tests_of(registry.ecosystems(), path, source, "")))

    for path in (change.path for change in candidate.changes):
        is_source = matches(path, registry.patterns("sources")) and not is_test_material(path, rules)
        if is_source and (now := count(candidate.tree, path)) and now > count(trees.base.tree, path):
            yield path
