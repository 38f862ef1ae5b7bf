"""Settling a run's judge and rubric, so that a bad one is refused before any attempt is paid for."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from tiltyard.config.plugins import load_plugin
from tiltyard.config.project import Project, describe_problems
from tiltyard.config.settings import JudgeSettings, Settings
from tiltyard.errors import UsageError
from tiltyard.judging.judges.loading import kinship_warnings, load_judge
from tiltyard.judging.judges.protocol import Judge
from tiltyard.judging.rubrics import parse_rubric, read_rubric
from tiltyard.records.contract import Contract
from tiltyard.records.judging import Rubric
from tiltyard.records.workers import WorkerSpec
from tiltyard.runs.planning.contracts import freeze_contract
from tiltyard.runs.planning.options import ContractOptions, RunOptions
from tiltyard.workers.answering import Surroundings


def plan_judge(
    project: Project,
    settings: Settings,
    options: RunOptions,
    workers: Sequence[WorkerSpec],
    warnings: list[str],
) -> tuple[JudgeSettings, Rubric | None]:
    """Adds to `warnings`."""
    flags = {
        "spec": options.judge,
        "selector": options.selector,
        "max_calls": options.max_judge_calls,
        "concurrency": options.judge_concurrency,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        judge = JudgeSettings.model_validate({**settings.judge.model_dump(), **given})
    except ValidationError as error:
        message = f"The judge's options: {describe_problems(error, JudgeSettings)}."
        raise UsageError("bad_judge", message, "Give a SPEC, and counts from 1 up.") from None
    load_plugin("selector", judge.selector)
    rubric = None
    if options.criteria is not None:
        rubric = parse_rubric(options.criteria)
    elif options.rubric is not None:
        rubric = read_rubric(Path(options.rubric), warnings.append)
    elif judge.rubric:
        rubric = read_rubric(project.root / judge.rubric, warnings.append)
    if spec := judge.spec:
        judge = judge.model_copy(update={"env": _granted(spec, settings, workers)})
        load_judge(spec, settings.models, surroundings=Surroundings(env=judge.env)).check()
        warnings += kinship_warnings(spec, workers)
    elif rubric:
        warnings.append("There is a rubric but no judge to apply it. Name one with --judge.")
    return judge, rubric


def surroundings_of(contract: Contract, env: tuple[str, ...]) -> Surroundings:
    return Surroundings(contract.sandbox, env, contract.secret_names)


def project_judge(spec: str, project: Project, settings: Settings, *, sandbox: bool = True) -> Judge:
    """For judging outside a run, on the terms that a run would give."""
    contract = freeze_contract(project, settings, ContractOptions(sandbox=sandbox), None)
    return load_judge(spec, settings.models, surroundings=surroundings_of(contract, _granted(spec, settings)))


def _granted(spec: str, settings: Settings, workers: Sequence[WorkerSpec] = ()) -> tuple[str, ...]:
    """What a program needs in order to work, it needs in order to judge."""
    alike = (one for one in (*settings.workers.values(), *workers) if one.scheme == spec.partition(":")[0])
    return tuple(dict.fromkeys((*settings.judge.env, *(name for one in alike for name in one.env))))


def require_judge(judge: JudgeSettings) -> str:
    if judge.spec is None:
        fix = "Name one with --judge, such as `claude:haiku`, or let `tiltyard init` propose one."
        raise UsageError("no_judge", "No judge is configured.", fix)
    return judge.spec
