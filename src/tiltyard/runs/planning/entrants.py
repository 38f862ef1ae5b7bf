"""What sort of task this is, and which workers its constraints leave."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast, get_args

from tiltyard.config.project import Project
from tiltyard.config.settings import KindRule, Risk, RoutingSettings, Settings
from tiltyard.errors import UsageError
from tiltyard.records.workers import WorkerSpec
from tiltyard.routing.profile import Profile, profile_task
from tiltyard.runs.planning.contracts import as_tuple
from tiltyard.runs.planning.options import RunOptions
from tiltyard.runs.planning.roster import resolve_workers
from tiltyard.workers.detect import list_price
from tiltyard.workspace.patterns import check_patterns


@dataclass(frozen=True)
class Entrants:
    profile: Profile
    workers: tuple[WorkerSpec, ...]
    list_prices: dict[str, float | None]
    routing: RoutingSettings


def find_entrants(
    task: str, project: Project, settings: Settings, options: RunOptions, *, is_text: bool
) -> Entrants:
    routing = routing_for(settings, options)
    check_patterns(path for rule in settings.routing.kinds.values() for path in rule.paths)
    check_patterns(settings.referee.public_api)
    profile = profile_task(
        task,
        settings.routing.kinds,
        lambda path: os.path.exists(project.root / path),  # noqa: PTH110 - Path.exists raises for a long name
        kind=options.kind and checked_kind(options.kind),
        needs=as_tuple(options.needs),
        risk=cast(Risk | None, options.risk),
        public_api=settings.referee.public_api,
        is_text=is_text,
    )
    rule = settings.routing.kinds.get(profile.kind, KindRule())
    workers = _constrained(resolve_workers(options.workers, settings), profile, rule, options)
    return Entrants(
        profile, workers, {each.name: list_price(each, settings.models) for each in workers}, routing
    )


def routing_for(settings: Settings, options: RunOptions) -> RoutingSettings:
    _check(options)
    given = {"worth": options.worth, "wrong_cost": options.wrong_cost}
    return settings.routing.model_copy(update={name: usd for name, usd in given.items() if usd is not None})


def checked_kind(kind: str) -> str:
    if not re.fullmatch(r"\S.{0,63}", kind) or not kind.isprintable():
        raise UsageError("bad_kind", f"{kind!r} cannot be a kind.", "Give a name of at most 64 characters.")
    return kind.strip()


def _check(options: RunOptions) -> None:
    if options.risk not in (None, *get_args(Risk)):
        raise UsageError("bad_risk", f"There is no risk level {options.risk!r}.", "Use low, normal or high.")
    for name, value in (("worth", options.worth), ("deadline", options.deadline)):
        if value is not None and not 0 < value < math.inf:
            raise UsageError(f"bad_{name}", f"--{name} is {value}.", "Give a number above 0.")
    if options.wrong_cost is not None and not 0 <= options.wrong_cost < math.inf:
        raise UsageError(
            "bad_wrong_cost", f"--wrong-cost is {options.wrong_cost}.", "Give dollars from 0 up."
        )


def _constrained(
    workers: Sequence[WorkerSpec], profile: Profile, rule: KindRule, options: RunOptions
) -> tuple[WorkerSpec, ...]:
    names = [worker.name for worker in workers]
    if unknown := [
        name for name in (*as_tuple(options.pin), *as_tuple(options.exclude)) if name not in names
    ]:
        fix = f"Use one of: {', '.join(names)}."
        raise UsageError("unknown_worker", f"There is no worker called {unknown[0]!r}.", fix)
    pinned = as_tuple(options.pin) or [name for name in rule.pin if name in names] or names
    excluded = {*as_tuple(options.exclude), *(() if options.pin else rule.exclude)}
    allowed = [worker for worker in workers if worker.name in pinned and worker.name not in excluded]
    if able := tuple(worker for worker in allowed if set(profile.needs) <= set(worker.capabilities)):
        return able
    if allowed:
        message = f"The task needs {', '.join(profile.needs)}, which none of its workers declares."
        raise UsageError("no_workers", message, "List it in a worker's `capabilities` in tiltyard.toml.")
    raise UsageError("no_workers", "Every worker is excluded.", "Exclude fewer, or pin another.")
