"""Who goes next on a run."""

import itertools
import time
from pathlib import Path

from tiltyard.routing.dispatch import Dispatcher, Route
from tiltyard.runs.entries import Reply, RouteEnded, Wave
from tiltyard.runs.learning.reverts import notice_reverts
from tiltyard.runs.prompts import compose_prompt
from tiltyard.runs.session import Order, Session


def start_next_wave(session: Session) -> bool:
    """False when no further attempt is called for."""
    run = session.run
    if any(attempt.status == "asked" for attempt in run.round) or session.journal.refusal():
        return False
    if _rerun_lost(session) or _continue_stopped(session):
        return True
    route = _as_asked(session) if run.plan.tournament else _routed(session)
    if route.workers:
        prompt = compose_prompt(run, session.ledger)
        orders = [Order(name, prompt, run.builds_on) for name in route.workers]
        session.start_wave(orders, route.reason, purpose=route.purpose)
    elif route.reason:
        session.record(RouteEnded(reason=route.reason))
    return bool(route.workers)


def _rerun_lost(session: Session) -> bool:
    """An attempt that went down with its node gets one more try, if it could still matter."""
    run = session.run
    if not run.plan.tournament and any(attempt.status == "passed" for attempt in run.round):
        return False
    starts = [start for wave in run.entries(Wave) for start in wave.starts]
    lost = {attempt.attempt_id for attempt in run.round if attempt.fault and attempt.fault.kind == "lost"}
    lost -= {start.continues for start in starts}
    first_losses = (start for start in starts if start.attempt_id in lost and not start.continues)
    reruns = tuple(
        start.model_copy(update={"attempt_id": f"a{number}", "continues": start.attempt_id})
        for number, start in enumerate(first_losses, len(starts) + 1)
    )
    if reruns:
        session.record(
            Wave(starts=reruns, reason="A rerun of what was lost with its node.", purpose="routed")
        )
    return bool(reruns)


def _continue_stopped(session: Session) -> bool:
    """There is money again, so a worker that the budget stopped goes on from the edits that it had made."""
    run = session.run
    newest = {attempt.worker: attempt for attempt in run.round}.values()
    stopped = [each for each in newest if each.fault and each.fault.kind == "budget"]
    if not stopped or any(attempt.status == "passed" for attempt in run.round):
        return False
    prompt = compose_prompt(run, session.ledger)
    orders = [
        Order(each.worker, prompt, each.attempt_id if each.output_id else run.builds_on) for each in stopped
    ]
    session.start_wave(orders, "Going on with what the budget had stopped.")
    return True


def _as_asked(session: Session) -> Route:
    plan = session.run.plan
    if session.run.entries(Wave, since=Reply):
        return Route(workers=(), reason="")
    names = itertools.cycle(worker.name for worker in plan.workers)
    field = tuple(itertools.islice(names, plan.attempts or len(plan.workers)))
    return Route(workers=field, purpose="tournament", reason="A tournament, as asked.")


def _routed(session: Session) -> Route:
    run, plan, now = session.run, session.run.plan, time.time()
    has_passed = any(attempt.status == "passed" for attempt in run.round)
    if has_passed and run.entries(Reply):
        # A person has steered this round, so it needs no panel.
        return Route(workers=(), reason="")
    if not run.attempts and run.started.parent_id is None:
        notice_reverts(session.ledger, Path(run.started.repo))
    began = next(event.at for event in reversed(run.events) if event.holds(Reply) or event is run.events[0])
    return Dispatcher(
        task=plan.task,
        profile=plan.profile.model_copy(update={"kind": run.kind}),
        settings=plan.routing,
        experience=session.venue.memory.recall(),
        list_prices={worker.name: plan.list_prices.get(worker.name) for worker in plan.workers},
        versions={worker.name: worker.version for worker in plan.workers},
        repo=run.started.repo,
        now=now,
        weak_gate=plan.contract.base is not None
        and run.baseline.weak
        and not plan.contract.frozen_tests
        and not plan.contract.wants_speed,
        attempts=run.round,
        has_had_panel=any(wave.purpose == "panel" for wave in run.entries(Wave)),
        dollars_left=session.journal.dollars_left,
        seconds_left=plan.deadline and began + plan.deadline - now,
    ).route()
