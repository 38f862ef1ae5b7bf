"""Who attempts what in a round. This is all that sets the strategies apart."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tiltyard.attempts.advising import AdviceJob, ProfileJob
from tiltyard.executors.protocol import JobLostError
from tiltyard.optimize.arms import Arm, campaign_of
from tiltyard.optimize.entries import RoundStarted, Seat, Strategy
from tiltyard.optimize.market import bulletin, company_names
from tiltyard.optimize.patches import patch_of
from tiltyard.optimize.prompts import attempt_prompt, idea_brief, planner_prompt, read_ideas
from tiltyard.records.journal import BudgetExhaustedError
from tiltyard.runs.entries import Wave
from tiltyard.runs.session import Order, Session

STOCK_IDEAS = (
    "Use a better algorithm or data structure on the hottest path.",
    "Be bold: rewrite the hottest part from scratch, on a different design.",
    "Stop repeating work: hoist it out of loops, compute it once, or skip it when its result is not used.",
    "Work in bulk: batch calls and input or output, or hand inner loops to optimised library routines.",
    "Allocate and copy less: reuse buffers, stream, and drop intermediate forms of the data.",
    "Do independent work in parallel.",
    "Cut start-up work: load and initialise only what is used, when it is used.",
)
"""For the seats that neither the user nor a planner has an idea for."""


@dataclass(frozen=True)
class _Brief:
    worker: str
    text: str
    idea: str | None = None
    company: str | None = None


async def start_round(session: Session, arm: Arm) -> None:
    profile = await _profile(session, arm)
    briefs = await _STRATEGIES[arm.name](session, arm, profile)
    taken = sum(len(wave.starts) for wave in session.run.entries(Wave))
    seats = tuple(
        Seat(attempt_id=f"a{number}", worker=brief.worker, idea=brief.idea, company=brief.company)
        for number, brief in enumerate(briefs, taken + 1)
    )
    started = RoundStarted(arm=arm.name, number=len(arm.rounds) + 1, head=arm.head, seats=seats)
    orders = [Order(brief.worker, attempt_prompt(arm, brief.text, profile), arm.head) for brief in briefs]
    session.start_wave(orders, f"Round {started.number} of `{arm.name}`.", after=[started])


async def _solo(session: Session, arm: Arm, profile: str) -> list[_Brief]:
    return [_Brief(session.run.plan.workers[0].name, idea_brief(None))]


async def _market(session: Session, arm: Arm, profile: str) -> list[_Brief]:
    campaign = campaign_of(session.run)
    workers = _in_rotation(session, campaign.width)
    return [
        _Brief(worker, bulletin(arm, company, campaign.pivot_overlap), company=company)
        for worker, company in zip(workers, company_names(workers), strict=True)
    ]


async def _assigned(session: Session, arm: Arm, profile: str) -> list[_Brief]:
    campaign = campaign_of(session.run)
    tried = [seat.idea for started in arm.rounds if not arm.is_void(started) for seat in started.seats]
    # The obvious big fix is usually right, so the first round keeps a seat for it.
    free_seats = 0 if tried else 1
    ideas = [idea for idea in campaign.ideas if idea not in tried]
    wanted = max(campaign.width - free_seats, len(ideas))
    if len(ideas) < wanted:
        ideas += await _advice(session, arm, wanted - len(ideas), profile)
    fresh = [idea for idea in dict.fromkeys([*ideas, *STOCK_IDEAS]) if idea not in tried][:wanted]
    workers = _in_rotation(session, wanted + free_seats)
    return [_Brief(worker, idea_brief(idea), idea) for worker, idea in itertools.zip_longest(workers, fresh)]


def _in_rotation(session: Session, seats: int) -> list[str]:
    return list(itertools.islice(itertools.cycle(worker.name for worker in session.run.plan.workers), seats))


async def _advice(session: Session, arm: Arm, count: int, profile: str) -> list[str]:
    """A planner that fails, or proposes nothing, costs only its fee."""
    run = session.run
    if (planner := campaign_of(run).planner) is None:
        return []
    job = AdviceJob(
        contract=run.plan.contract,
        worker=planner,
        prompt=planner_prompt(arm, count, profile),
        baseline=run.baseline,
        models=run.plan.models,
        patch=patch_of(session, arm.head),
    )
    scope, ideas = f"{arm.name}/planner{len(arm.rounds) + 1}", []
    with contextlib.suppress(BudgetExhaustedError, JobLostError):
        ideas = read_ideas((await session.execute(job, scope)).found)
    if not ideas:
        await session.journal.note(
            arm.name, f"The planner {planner.name} proposed nothing, so stock ideas are used."
        )
    return ideas


async def _profile(session: Session, arm: Arm) -> str:
    run, campaign = session.run, campaign_of(session.run)
    if not campaign.profile:
        return ""
    job = ProfileJob(
        contract=run.plan.contract,
        commands=(*campaign.benchmark.build, campaign.profile),
        patch=patch_of(session, arm.head),
        import_roots=run.baseline.import_roots,
    )
    return (await session.execute(job, arm.name)).found


_STRATEGIES: dict[Strategy, Callable[[Session, Arm, str], Awaitable[list[_Brief]]]] = {
    "assigned": _assigned,
    "solo": _solo,
    "market": _market,
}
