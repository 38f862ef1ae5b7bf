"""Deciding among attempts that passed."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from tiltyard.judging.outcome import shortfalls
from tiltyard.records.base import fingerprint
from tiltyard.records.contract import Rules
from tiltyard.records.evidence import Attempt
from tiltyard.records.judging import Ranked, Ranking
from tiltyard.records.panels import Panel
from tiltyard.records.runs import Decision
from tiltyard.referee.guarded import is_test_file
from tiltyard.runs.camps import put_to_person
from tiltyard.runs.judge import RunJudge
from tiltyard.runs.panels import convene
from tiltyard.runs.session import Session
from tiltyard.runs.state import Run

_GROUNDS = (
    "its own tests prove the change",
    "it changes the fewest lines outside tests",
    "it cost least",
    "nothing else sets them apart, so the hash of the patch decided",
)


async def choose_among(session: Session, passed: Sequence[Attempt]) -> Decision:
    """The judge orders them, a panel looks for disagreement, and the first must be shown to do the task."""
    plan = session.run.plan
    judge = RunJudge(session, plan.judge.spec) if plan.judge.spec else None
    contenders = by_rule(passed, plan.contract.rules)
    differ = len({attempt.output_id for attempt in passed}) > 1
    ranked = await judge.rank(contenders) if judge and differ else None
    if ranked:
        contenders = _by_judgement(contenders, ranked)
    has_view = ranked is not None and ranked.ranking.withheld != "unscored"
    panel = (
        await convene(session, contenders, judge if has_view else None)
        if differ and plan.contract.base
        else None
    )
    if panel and len(panel.camps) > 1:
        decision = put_to_person(session.run, panel)
    elif ranked and (refusal := _without_judgement(session.run, contenders, ranked.ranking)):
        decision = refusal
    elif differ and not judge and plan.contract.base is None:
        decision = _ask(contenders, "No gate can show which answer is best, and there is no judge.")
    else:
        decision = await _admit_if_shown(
            session.run, judge, *_favourites(session.run, contenders, ranked, panel)
        )
    warnings = [
        *(ranked.ranking.warnings if ranked else ()),
        *_rivals_tests(decision.winner_attempt_id, panel),
    ]
    return decision.model_copy(update={"warnings": tuple(warnings)})


def _by_judgement(contenders: Sequence[Attempt], ranked: Ranked) -> list[Attempt]:
    ranking = ranked.ranking
    top = ranking.tied if ranking.winner is None else [ranking.winner]
    if ranking.withheld == "unscored":
        return list(contenders)
    # Among equals the stated rule decides, and `contenders` is in its order.
    return [contenders[index] for index in dict.fromkeys([*sorted(top), *ranking.order])]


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


def _favourites(
    run: Run, contenders: Sequence[Attempt], ranked: Ranked | None, panel: Panel | None
) -> tuple[list[Attempt], str]:
    """Those that may be admitted, best first, and why the first comes first."""
    if ranked and ranked.order:
        ranking, best = ranked.ranking, contenders[0]
        eligible = [
            attempt
            for attempt in contenders
            if attempt.attempt_id in ranked.order
            and not shortfalls(
                ranked.attempt_ids.index(attempt.attempt_id), ranking.comparisons, ranking.rubric
            )
        ]
        return [best, *(each for each in eligible if each is not best)], (
            f"{best.worker} {best.reason}. Of the {len(contenders)} attempts that passed, the judge ranks it "
            f"first, after {ranking.calls} calls."
        )
    tied = ranked.ranking.tied if ranked else ()
    equals = list(contenders[: len(tied)] if tied else contenders)
    failed = Counter(name for pairing in (panel.pairings if panel else ()) for name in pairing.failures)
    # Attempts with one patch were measured once.
    failures = {attempt.output_id: failed[attempt.attempt_id] for attempt in reversed(contenders)}
    ordered = sorted(equals, key=lambda attempt: failures[attempt.output_id])
    why = rule_reason(equals, run.plan.contract.rules)
    if ordered[0] is not equals[0]:
        why = f"{ordered[0].worker} {ordered[0].reason}, and fails the fewest of the other attempts' tests."
    if ranked:
        why += " The judge found them level." if tied else " The budget left no room for the judge."
    return ordered, why


async def _admit_if_shown(
    run: Run, judge: RunJudge | None, favourites: Sequence[Attempt], why: str
) -> Decision:
    best = favourites[0]
    if not is_unproven(run, best):
        return Decision(verdict="admit", winner_attempt_id=best.attempt_id, reason=why)
    approval = await judge.approve(best) if judge else None
    if approval and approval.approved:
        why += f" No test proves the change, but {approval.reason}."
        return Decision(verdict="admit", winner_attempt_id=best.attempt_id, reason=why)
    doubt = approval.reason if approval else "there is no judge"
    if proven := next((attempt for attempt in favourites if not is_unproven(run, attempt)), None):
        why = f"{proven.worker} {proven.reason}, and its own tests prove the change. None proves {best.worker}'s"
        return Decision(verdict="admit", winner_attempt_id=proven.attempt_id, reason=f"{why}, and {doubt}.")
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


def is_unproven(run: Run, attempt: Attempt) -> bool:
    """Under a weak gate, passing means nothing unless the attempt's own tests made the gate strong."""
    contract = run.plan.contract
    is_proven = contract.frozen_tests or attempt.findings.proving_tests
    return contract.base is not None and run.baseline.weak and not is_proven


def by_rule(attempts: Sequence[Attempt], rules: Rules) -> list[Attempt]:
    """Best first, whatever the order in which they are given."""
    return sorted(attempts, key=lambda attempt: _standing(attempt, rules))


def rule_reason(ranked: Sequence[Attempt], rules: Rules) -> str:
    best = ranked[0]
    if len(ranked) == 1:
        return f"{best.worker} {best.reason}."
    pairs = zip(_GROUNDS, _standing(best, rules), _standing(ranked[1], rules), strict=True)
    ground = next((ground for ground, ours, theirs in pairs if ours != theirs), _GROUNDS[-1])
    return (
        f"{best.worker} {best.reason}. Of the {len(ranked)} attempts that passed, it comes first: {ground}."
    )


def _standing(attempt: Attempt, rules: Rules) -> tuple[bool, int, float, tuple[str, str]]:
    code = [file for file in attempt.findings.files if not is_test_file(file.path, rules)]
    return (
        not attempt.findings.proving_tests,
        sum(file.lines_added + file.lines_removed for file in code),
        math.inf if attempt.cost_usd is None else attempt.cost_usd,
        (attempt.output_id or "", fingerprint([attempt.output_id, attempt.worker])),
    )
