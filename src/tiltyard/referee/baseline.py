"""The gates on the unchanged base: what they can show, before anything is spent."""

import asyncio
import re
import subprocess
from pathlib import Path

from tiltyard.records.base import Artifacts
from tiltyard.records.contract import Contract, Rules
from tiltyard.records.evidence import BaseGate, Baseline
from tiltyard.records.words import counted, listed
from tiltyard.referee.gates import GateRun, run_gate
from tiltyard.referee.installed_project import arrange_imports
from tiltyard.referee.per_test import FAILING, is_known_failure
from tiltyard.referee.stage import SetupError, Stage, open_stage
from tiltyard.referee.tallies import tests_run
from tiltyard.workspace.patterns import DROPPINGS, matches

# A missing `./script` is not here: writing it may be the task, if the gate goes on to check it.
_MISSING_PROGRAM = re.compile(
    r"\b(?:ba|da|z)?sh: (?:line )?(?:\d+: )?([\w.+-]+|/\S+): (?:command )?not found"
)
_LONE_SCRIPT = re.compile(r"\s*([\w.-]*/[\w./-]+)[^;&|<>`$\n]*")
_NOT_FOUND = 127
_MISSING_RUNNER = re.compile(
    r"^\S*python[\d.]*: No module named (pytest|ruff|mypy|tox|nox|flake8)$", re.MULTILINE
)
_MISSING_IMPORT = re.compile(r"No module named '(\w+)|Cannot find (?:module|package) '([\w@][\w@/-]*)'")


async def take_baseline(contract: Contract, files: Artifacts) -> Baseline:
    if contract.base is None:
        return Baseline()
    rules = contract.rules
    imports = await asyncio.to_thread(arrange_imports, Path(contract.base.repo), rules)
    if imports.problem and not rules.setup:
        return Baseline(invalid=imports.problem)
    gates: dict[int, BaseGate] = {}
    notes: list[str] = []
    try:
        async with open_stage(contract, import_roots=imports.roots) as stage:
            for index, gate in sorted(enumerate(rules.gates), key=lambda pair: pair[1].hidden):
                before = await _products(stage)
                run = await run_gate(stage, gate)
                result = run.result(None, rules, files)
                if problem := result.reason if result.check == "invalid" else _why_unrunnable(run):
                    return Baseline(cannot_run=f"the gate `{gate.command}` cannot run: {problem}")
                gates[index] = BaseGate(
                    result=result,
                    outcomes=run.outcomes,
                    tests_run=tests_run(run.process.output) if run.outcomes is None else None,
                    leaves_files=await _products(stage) != before,
                )
                if gates[index].shows_need:
                    notes.append(_describe_failure(run, result.reason, rules))
    except SetupError as error:
        return Baseline(cannot_run=f"{error}: {error.log.strip()[-600:]}")
    if not notes:
        notes.append(
            f"{_why_weak(list(gates.values()))}: a weak gate, which cannot show that the task is done."
        )
    ordered = tuple(gates[index] for index in sorted(gates))
    return Baseline(gates=ordered, import_roots=imports.roots, notes=tuple(notes))


def _why_weak(gates: list[BaseGate]) -> str:
    if any(gate.result.check != "pass" for gate in gates):
        return "The base has no test to run"
    return "Every gate already passes on the base" if gates else "There is no gate"


async def _products(stage: Stage) -> list[str]:
    if stage.checkout is None or len(stage.contract.rules.gates) < 2:
        return []
    paths = await asyncio.to_thread(stage.checkout.untracked)
    return [path for path in paths if not matches(f"{path}/", DROPPINGS)]


def _why_unrunnable(run: GateRun) -> str | None:
    if run.process.ok or run.outcomes:
        return None
    output = run.process.output
    if (missing := _MISSING_PROGRAM.search(output)) and len(output) < 2000:
        return f"the program `{missing[1]}` was not found"
    if missing := _MISSING_RUNNER.search(output):
        return f"{missing[1]} is not installed for that Python"
    if run.process.exit_code == _NOT_FOUND and (script := _LONE_SCRIPT.fullmatch(run.gate.command)):
        return f"`{script[1]}` was not found" if f"{script[1]}: " in output else None
    parsed = subprocess.run(["/bin/sh", "-n", "-c", run.gate.command], capture_output=True, check=False)
    return parsed.stderr.decode(errors="replace").strip() if parsed.returncode else None


def _describe_failure(run: GateRun, reason: str, rules: Rules) -> str:
    outcomes = (run.outcomes or {}).items()
    failing = [test for test, outcome in outcomes if outcome in FAILING]
    failing = [test for test in failing if not is_known_failure(test, rules.known_failures)]
    note = f"On the base, `{run.gate.command}` "
    note += (
        f"already fails {counted(len(failing), 'test')}: {listed(failing, 400)}." if failing else f"{reason}."
    )
    if len(failing) > 1:
        note += " All must pass; name any that are unrelated to the task with --known-failure."
    if missing := _MISSING_IMPORT.search(run.process.output):
        note += (
            f" It cannot import {missing[1] or missing[2]}. If that is a dependency, the failure is "
            "unrelated to the task: provide it with --setup or --copy."
        )
    return note
