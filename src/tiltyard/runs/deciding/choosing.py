"""Deciding among attempts that passed."""

from collections.abc import Iterator, Sequence

from tiltyard.records.evidence import Attempt
from tiltyard.records.judging import Ranking
from tiltyard.records.panels import Panel
from tiltyard.records.runs import Decision
from tiltyard.runs.deciding.camps import put_to_person
from tiltyard.runs.deciding.judge import RunJudge
from tiltyard.runs.deciding.panels import convene
from tiltyard.runs.deciding.shortlist import Shortlist, by_judgement, by_rule, shortlist
from tiltyard.runs.session import Session
from tiltyard.runs.state import Run


async def choose_among(session: Session, passed: Sequence[Attempt]) -> Decision:
    """The judge orders them, a panel looks for disagreement, and the first must be shown to do the task."""
    run, contract = session.run, session.run.plan.contract
    judge = RunJudge(session, run.plan.judge.spec) if run.plan.judge.spec else None
    contenders, ranked, panel = by_rule(passed, contract.rules), None, None
    if len({attempt.output_id for attempt in passed}) > 1:
        if judge:
            ranked = await judge.rank(contenders)
            contenders = by_judgement(contenders, ranked)
        if contract.base:
            has_answered = ranked and ranked.ranking.withheld != "unscored"
            panel = await convene(session, contenders, judge if has_answered else None)
        elif judge is None:
            return _ask(contenders, "No gate can show which answer is best, and there is no judge.")

    if panel and len(panel.camps) > 1:
        decision = put_to_person(run, panel)
    elif ranked and (refusal := _without_judgement(run, contenders, ranked.ranking)):
        decision = refusal
    else:
        decision = await _admit_if_shown(run, judge, shortlist(contenders, ranked, panel, contract.rules))
    warnings = (
        *(ranked.ranking.warnings if ranked else ()),
        *_rivals_tests(decision.winner_attempt_id, panel),
    )
    return decision.model_copy(update={"warnings": warnings})


def _without_judgement(run: Run, contenders: Sequence[Attempt], ranking: Ranking) -> Decision | None:
    """The decision when the judge has given no ground for one, and the rule may not stand in."""
    if ranking.is_trustworthy or ranking.withheld == "tie":
        return None
    if ranking.withheld == "below_minimum":
        return _ask(contenders, "No attempt was scored up to the rubric's minimum.")
    if ranking.withheld != "unscored":
        return _ask(contenders, "The judge's replies show position bias, and no confident winner.")
    if ranking.stopped != "budget":
        return Decision(verdict="rerun", reason="Attempts passed, but the judge gave no valid score.")
    if run.plan.contract.base is None:
        return Decision(
            verdict="ask", needs="budget", reason="The budget ran out before any answer was judged."
        )
    return None


async def _admit_if_shown(run: Run, judge: RunJudge | None, chosen: Shortlist) -> Decision:
    favourites, why = chosen
    best = favourites[0]
    if not run.is_unproven(best):
        return Decision(verdict="admit", winner_attempt_id=best.attempt_id, reason=why)
    approval = await judge.approve(best) if judge else None
    if approval and approval.approved:
        why += f" No test proves the change, but {approval.reason}."
        return Decision(verdict="admit", winner_attempt_id=best.attempt_id, reason=why)
    doubt = approval.reason if approval else "there is no judge"
    if proven := next((attempt for attempt in favourites if not run.is_unproven(attempt)), None):
        why = (
            f"{proven.worker} {proven.reason}, and its own tests prove the change. "
            f"No test proves the work of {best.worker}, and {doubt}."
        )
        return Decision(verdict="admit", winner_attempt_id=proven.attempt_id, reason=why)
    return _ask(favourites, f"The gates cannot show which attempt, if any, does the task, and {doubt}.")


def _ask(contenders: Sequence[Attempt], reason: str) -> Decision:
    return Decision(
        verdict="ask",
        needs="approval",
        reason=reason,
        question=f"Does the work of {contenders[0].worker} ({contenders[0].attempt_id}) do what you asked?",
        about=tuple(attempt.attempt_id for attempt in contenders),
    )


def _rivals_tests(winner: str | None, panel: Panel | None) -> Iterator[str]:
    for pairing in panel.pairings if panel and winner else ():
        if failure := pairing.failures.get(winner or ""):
            rival = pairing.a if pairing.b == winner else pairing.b
            yield f"The winner fails new tests that {rival} wrote: {failure.reason}."
