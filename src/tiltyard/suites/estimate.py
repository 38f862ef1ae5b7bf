"""What a batch is likely to cost. Working it out also refuses any task that could not start."""

from collections import Counter
from collections.abc import Sequence

from tiltyard.config.project import Project
from tiltyard.records.base import Record
from tiltyard.routing.experience import Experience
from tiltyard.runs.entries import RunPlan
from tiltyard.suites.batch import entrants_for
from tiltyard.suites.tasks import SuiteTask
from tiltyard.workspace.snapshot import snapshot_of_revision


class Estimate(Record):
    tasks: int
    cost_usd: float | None
    unpriced: tuple[str, ...]
    """Workers with neither a list price nor a recorded cost. They make the whole estimate unknown."""


def estimate_batch(
    project: Project,
    template: RunPlan,
    tasks: Sequence[SuiteTask],
    experience: Experience,
    kind: str | None = None,
) -> Estimate:
    for revision in {name for task in tasks for name in (task.commit, task.base) if name}:
        snapshot_of_revision(project, revision)
    entered = (entrants_for(task, project, template, kind) for task in tasks)
    groups = Counter((each.profile.kind, tuple(each.list_prices)) for each in entered)
    router, usd = experience.router(template.list_prices, {}, template.routing), 0.0
    for (task_kind, workers), count in groups.items():
        if template.tournament:
            usd += count * sum(
                belief.cost_usd for belief in router.beliefs(task_kind) if belief.worker in workers
            )
        else:
            usd += count * router.usual_plan(task_kind, eligible=workers).expected_cost_usd
    priced = {belief.worker for known in router.kinds for belief in router.beliefs(known) if belief.priced}
    unpriced = tuple(
        name for name, price in template.list_prices.items() if price is None and name not in priced
    )
    return Estimate(tasks=len(tasks), cost_usd=None if unpriced else usd, unpriced=unpriced)
