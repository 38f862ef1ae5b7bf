"""The routing policy as data: for each kind, the usual route and the evidence behind it."""

from tiltyard.records.base import Record
from tiltyard.routing.experience import Experience
from tiltyard.routing.explanations import Belief, Plan
from tiltyard.routing.router import Router

_WIDE_INTERVAL = 0.4


class KindPolicy(Record):
    kind: str
    tasks: int
    route: tuple[str, ...]
    plan: Plan
    beliefs: tuple[Belief, ...]
    overturned: int
    """Passes of the gates that a person later rejected or reverted."""
    unsure: tuple[str, ...]


class Policy(Record):
    worth: float | None
    worth_reason: str
    kinds: tuple[KindPolicy, ...]


def describe_policy(router: Router, experience: Experience) -> Policy:
    kinds = tuple(_kind_policy(router, experience, kind) for kind in router.kinds)
    return Policy(worth=router.worth, worth_reason=router.worth_reason, kinds=kinds)


def _kind_policy(router: Router, experience: Experience, kind: str) -> KindPolicy:
    plan, beliefs = router.usual_plan(kind), router.beliefs(kind)
    doubts = {
        "little evidence on": [
            each for each in beliefs if each.interval[1] - each.interval[0] > _WIDE_INTERVAL
        ],
        "no known cost for": [each for each in beliefs if each.attempts and not each.priced],
        "a change was noticed in": [each for each in beliefs if each.changes],
    }
    unsure = [
        f"{doubt} {', '.join(each.worker for each in found)}" for doubt, found in doubts.items() if found
    ]
    return KindPolicy(
        kind=kind,
        tasks=router.tasks_seen(kind),
        route=tuple(step.worker for step in plan.steps),
        plan=plan,
        beliefs=tuple(beliefs),
        overturned=experience.overturned.get(kind, 0),
        unsure=tuple(unsure if router.is_routine(kind) else ["no track record yet", *unsure]),
    )
