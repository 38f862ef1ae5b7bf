"""Freezes a trial: every refusal comes before anything is spent."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tiltyard.compare.checks.running import Checker, load_function, source_hash
from tiltyard.compare.policy import load_policy, read_policy
from tiltyard.compare.redaction import Redactor
from tiltyard.compare.terms import SIDES, Side
from tiltyard.config.options import RunOptions, TrialOptions
from tiltyard.config.project import Project, describe_problems
from tiltyard.config.settings import Settings
from tiltyard.config.trust import is_trusted, untrusted
from tiltyard.errors import UsageError
from tiltyard.records.base import fingerprint
from tiltyard.records.contract import Contract
from tiltyard.records.providers import ModelSettings
from tiltyard.records.workers import WorkerSpec
from tiltyard.runs.planning.contracts import freeze_contract
from tiltyard.runs.planning.limits import terms_for
from tiltyard.runs.planning.workers import check_workers
from tiltyard.suites.tasks import task_contract, task_from_row
from tiltyard.tables.reader import Row
from tiltyard.tables.text import Warn, ignore
from tiltyard.trials.session import Invoked, Opening
from tiltyard.trials.suite import SuiteCase, read_cases, read_suite
from tiltyard.workspace.snapshot import head_commit, snapshot_of_revision

IN_PROCESS = "python"


@dataclass(frozen=True)
class Contender:
    worker: WorkerSpec
    folder: Path
    """Where its function is found, if it runs in this process."""
    version: str

    @property
    def in_process(self) -> bool:
        return self.worker.scheme == IN_PROCESS


@dataclass(frozen=True)
class Fixtures:
    """What may not change within one trial."""

    cases: tuple[SuiteCase, ...]
    contracts: Mapping[str, Contract]
    """By case id."""
    variants: Mapping[Side, Contender]
    repeats: int

    def fixture_hash(self, case: SuiteCase) -> str:
        contract = self.contracts[case.case_id]
        return fingerprint([case.hash, contract.hash])[:16] if contract.base else case.hash

    def manifest(self) -> dict[str, Any]:
        return {
            "variants": {side: variant.version for side, variant in self.variants.items()},
            "repeats": self.repeats,
            "cases": fingerprint([(fingerprint(case), self.fixture_hash(case)) for case in self.cases]),
        }


@dataclass(frozen=True)
class TrialPlan:
    fixtures: Fixtures
    folder: Path
    options: TrialOptions
    opening: Opening
    policy_path: Path | None
    checker: Checker
    redactor: Redactor
    models: ModelSettings


def plan_trial(path: Path, project: Project, options: TrialOptions, warn: Warn = ignore) -> TrialPlan:
    suite, settings = read_suite(path), project.settings(trust=options.trust)
    complete = options.completed_by(settings)
    flags = {"champion": options.champion, "challenger": options.challenger}
    from_file = any(getattr(suite, side) and not flags[side] for side in SIDES)
    if from_file and not options.trust and not is_trusted(path, path.read_bytes()):
        raise untrusted(path)
    variants = {
        side: _contender(
            side, flags[side] or getattr(suite, side), Path() if flags[side] else path.parent, settings
        )
        for side in SIDES
    }
    workers = [variant.worker for variant in variants.values() if not variant.in_process]
    policy_path = options.policy or (path.parent / suite.policy if suite.policy else None)
    policy = load_policy(policy_path, trust=options.trust) if policy_path else read_policy(None)
    redactor, freezer = policy.redactor(), Contracts(project, settings, options.for_each_case)
    located, contracts = read_cases(path, suite, warn), {}
    for case, row in located:
        if redactor.text(case.case_id) != case.case_id:
            raise row.error("the case's id matches a redacted pattern.", "Give it an id that may be stored.")
        contracts[case.case_id] = freezer.of(row)
        if contracts[case.case_id].base and len(workers) < len(SIDES):
            raise row.error("a python: variant cannot edit a repository.", "Use a cmd: or an agent worker.")
    root = project.root if all(contract.base for contract in contracts.values()) else None
    for warning in check_workers(workers, settings.models, here=complete.executor is None, root=root):
        warn(warning)
    fixtures = Fixtures(
        tuple(case for case, _ in located), contracts, variants, options.repeats or suite.repeats
    )
    name = f"{path.stem}-{fingerprint(fixtures.manifest())[:8]}"
    folder = options.output or project.open_state() / "trials" / name
    terms = terms_for({f"the {side}": each.worker.spec for side, each in variants.items()}, settings, options)
    for warning in terms.warnings:
        warn(warning)
    return TrialPlan(
        fixtures=fixtures,
        folder=folder,
        options=complete,
        opening=Opening(
            repo=project.root,
            title=f"Trial of {path}",
            invoked=Invoked.of(replace(options, output=folder), [path]),
            terms=terms.model_copy(update={"executor": complete.executor}),
        ),
        policy_path=policy_path,
        checker=Checker(policy.checks, policy_path.parent if policy_path else Path()),
        redactor=redactor,
        models=settings.models,
    )


def _contender(
    side: Side, given: str | Mapping[str, Any] | None, folder: Path, settings: Settings
) -> Contender:
    worker, folder = _worker(side, given, settings), folder.resolve()
    if worker.scheme != IN_PROCESS:
        return Contender(worker, folder, worker.version)
    try:
        load_function(worker.target, folder)
    except Exception as error:
        message = f"The {side}'s function {worker.target} cannot be loaded: {type(error).__name__}: {error}."
        raise UsageError("bad_variant", message, "Write python:FILE.py:NAME or python:MODULE:NAME.") from None
    return Contender(worker, folder, f"{worker.version}.{source_hash(worker.target, folder)}".rstrip("."))


def _worker(side: Side, given: str | Mapping[str, Any] | None, settings: Settings) -> WorkerSpec:
    if not given:
        raise UsageError(
            "no_variant", f"No {side} is named.", f"Pass --{side} SPEC, or add `{side}:` to the suite."
        )
    if isinstance(given, str):
        if given in settings.workers:
            return settings.workers[given]
        named = re.fullmatch(r"([^:=]+)=(.*)", given, re.DOTALL)
        given = {"name": named[1], "spec": named[2]} if named else {"spec": given}
    try:
        return WorkerSpec.model_validate({"name": side, **given})
    except ValidationError as error:
        message = f"The {side} is not a worker: {describe_problems(error, WorkerSpec)}."
        raise UsageError("bad_variant", message, "Give it the keys of a [workers.NAME] table.") from None


@dataclass(frozen=True)
class Contracts:
    project: Project
    settings: Settings
    options: RunOptions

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
