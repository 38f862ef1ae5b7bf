"""From a round's attempts to the run's decision."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tiltyard.records.evidence import Attempt
from tiltyard.records.judging import Ranking
from tiltyard.records.proof import Proof
from tiltyard.records.runs import Decision
from tiltyard.records.words import listed
from tiltyard.referee.guarded import is_test_file
from tiltyard.referee.runner_detection import runner_detection
from tiltyard.runs.deciding.camps import convene, put_to_person
from tiltyard.runs.deciding.judge import RunJudge
from tiltyard.runs.deciding.outdated import ask_if_outdated, left_outdated
from tiltyard.runs.deciding.shortlist import Shortlist, by_evidence, by_judgement, passing, shortlist
from tiltyard.runs.entries import RouteEnded, Wave
from tiltyard.runs.learning.consulting import dispatcher
from tiltyard.runs.lifecycle import nothing_started
from tiltyard.runs.opinions import gather_opinions
from tiltyard.runs.session import Session
from tiltyard.runs.state import Run


async def decide(session: Session) -> Decision:
    await gather_opinions(session)
    passed = passing(session.run)
    decision = await choose_among(session, passed) if passed else _with_none_passed(session)
    warnings = (*decision.warnings, *left_outdated(session.run))
    return with_proof(session, decision.model_copy(update={"warnings": warnings}))


def with_proof(session: Session, decision: Decision) -> Decision:
    """The chance is stored, since the record that corrects it goes on growing."""
    run, proof = session.run, None
    if decision.winner_attempt_id:
        # A stand-in, so that this is not taken for a decision of an older ledger.
        run = run.including([decision.model_copy(update={"proof": Proof(level="none")})])
        reviews = session.context.memory.recall().reviews.get(run.started.repo, {})
        proof = run.proof_with_chance(run.attempt(decision.winner_attempt_id), reviews)
    return decision.model_copy(update={"proof": proof, "scoring": run.admissible_ids})


def _with_none_passed(session: Session) -> Decision:
    run = session.run
    attempts = run.round
    if ending := nothing_started(run.baseline):
        return ending
    if asked := [attempt for attempt in attempts if attempt.status == "asked"]:
        return Decision(
            verdict="ask",
            needs="answer",
            reason=f"{_names(asked)} asked instead of guessing.",
            question="\n".join(dict.fromkeys(attempt.question or "" for attempt in asked)),
            about=_ids(asked),
        )
    if doubtful := [each for each in attempts if each.status == "needs_review"]:
        # One that only edits tests, as by switching them off, comes last.
        doubtful.sort(key=lambda each: (run.is_hollow(each), not each.findings.proving_tests, each.output_id))
        edited = listed(doubtful[0].findings.guarded_edits)
        return Decision(
            verdict="ask",
            needs="review",
            reason=f"Nothing passed outright. {doubtful[0].worker} {doubtful[0].reason}.",
            question=f"Are its edits to the tests or their settings in {edited} right?",
            about=_ids(doubtful),
        )
    if question := ask_if_outdated(run):
        return question
    if refusal := session.journal.refusal():
        return Decision(verdict="ask", needs="budget", reason=f"Nothing has passed, and {refusal}.")
    if all(attempt.status == "invalid" for attempt in attempts):
        causes = "; ".join(f"{attempt.worker}: {attempt.reason}" for attempt in attempts)
        return Decision(verdict="rerun", reason=f"No attempt gave valid evidence. {causes}".strip())
    if run.is_check and len(attempts) == 1:
        return Decision(verdict="reject", reason=f"{attempts[0].worker}: {attempts[0].reason}.")
    tally = ", ".join(f"{times} {status}" for status, times in Counter(map(_fate, attempts)).items())
    ended = run.latest(RouteEnded, since=Wave)
    return Decision(
        verdict="reject", reason=f"No attempt passed: {tally}. {ended.reason if ended else ''}".strip()
    )


def _fate(attempt: Attempt) -> str:
    return "changed no code" if attempt.status == "passed" else attempt.status


def _names(attempts: Sequence[Attempt]) -> str:
    return ", ".join(dict.fromkeys(attempt.worker for attempt in attempts))


def _ids(attempts: Sequence[Attempt]) -> tuple[str, ...]:
    return tuple(attempt.attempt_id for attempt in attempts)


async def choose_among(session: Session, passed: Sequence[Attempt]) -> Decision:
    """Evidence or the judge orders them, a panel looks for disagreement, and the first must be proved."""
    run, contract = session.run, session.run.plan.contract
    judge = RunJudge(session, run.plan.judge.spec) if run.plan.judge.spec else None
    track_record = dispatcher(session).track_record() if len(passed) > 1 and not run.is_check else {}
    chosen, ranked, panel = by_evidence(run, passed, track_record), None, None
    contenders = chosen.attempts
    if len({attempt.output_id for attempt in passed}) > 1:
        if judge:
            ranked = await judge.rank(contenders)
            contenders = by_judgement(contenders, ranked)
            chosen = shortlist(run, contenders, ranked, track_record)
        if contract.base:
            has_answered = ranked and ranked.ranking.withheld != "unscored"
            panel = await convene(session, contenders, judge if has_answered else None)
        elif judge is None:
            return _ask(contenders, "No gate can show which answer is best, and there is no judge.")

    if panel and len(panel.camps) > 1:
        decision = put_to_person(run, panel)
    elif ranked and (refusal := _without_judgement(session, contenders, ranked.ranking)):
        decision = refusal
    else:
        decision = await _admit_if_proved(run, judge, chosen)
    warnings = (
        *(ranked.ranking.warnings if ranked else ()),
        *_questions_raised(run, decision.winner_attempt_id),
        *_edits_to_read(run, decision.winner_attempt_id),
        *_code_to_read(run, decision.winner_attempt_id),
        *_questions_set_aside(run, decision.winner_attempt_id),
    )
    return decision.model_copy(update={"warnings": warnings})


def _without_judgement(session: Session, contenders: Sequence[Attempt], ranking: Ranking) -> Decision | None:
    """The decision when the judge has given no ground for one, and the rule may not stand in."""
    if ranking.is_trustworthy or ranking.withheld == "tie":
        return None
    if ranking.withheld == "below_minimum":
        return _ask(contenders, "No attempt was scored up to the rubric's minimum.")
    if ranking.withheld != "unscored":
        return _ask(contenders, "The judge's replies show position bias, and no confident winner.")
    if ranking.stopped != "budget":
        return Decision(verdict="rerun", reason="Attempts passed, but the judge gave no valid score.")
    if session.run.plan.contract.base is None:
        return Decision(
            verdict="ask", needs="budget", reason=f"No answer was judged, and {session.journal.refusal()}."
        )
    return None


async def _admit_if_proved(run: Run, judge: RunJudge | None, chosen: Shortlist) -> Decision:
    favourites, why = chosen
    best, required = favourites[0], run.plan.contract.required
    if not run.is_unproven(best):
        return Decision(verdict="admit", winner_attempt_id=best.attempt_id, reason=why)
    doubt = f"its proof is `{run.proof_of(best).level}`, where `{required}` is required"
    if required == "judged":
        approval = await judge.approve(best) if judge else None
        if approval and approval.approved:
            why += f" No test proves the change, but {approval.reason}."
            return Decision(verdict="admit", winner_attempt_id=best.attempt_id, reason=why)
        doubt = approval.reason if approval else "there is no judge"
    if proven := next((attempt for attempt in favourites if not run.is_unproven(attempt)), None):
        why = f"{proven.worker} {proven.reason}. Too little proves the work of {best.worker}, and {doubt}."
        return Decision(verdict="admit", winner_attempt_id=proven.attempt_id, reason=why)
    if run.is_check and required == "judged":
        doubt = "no test shows that it works"
    if run.is_check or required != "judged":
        return _ask(favourites, f"{best.worker} {best.reason}, but {doubt}.")
    return _ask(favourites, f"The gates cannot show which attempt, if any, does the task, and {doubt}.")


def _ask(contenders: Sequence[Attempt], reason: str) -> Decision:
    return Decision(
        verdict="ask",
        needs="approval",
        reason=reason,
        question=f"Does the work of {contenders[0].worker} ({contenders[0].attempt_id}) do what you asked?",
        about=tuple(attempt.attempt_id for attempt in contenders),
    )


def _questions_raised(run: Run, winner: str | None) -> Iterator[str]:
    """A model's test is often wrong, so a rival's never vetoes."""
    for opinion in run.opinions_of(run.attempt(winner)) if winner else ():
        if opinion.tests and opinion.tests.check == "fail":
            yield (
                f"The winner fails new tests that {opinion.rival} ({opinion.rival_id}) wrote: "
                f"{opinion.tests.reason}. Is that what you want?"
            )


def _questions_set_aside(run: Run, winner: str | None) -> Iterator[str]:
    """Work that passed is not held up, but its worker may have guessed where another asked."""
    for attempt in run.round if winner else ():
        if attempt.status == "asked":
            yield (
                f'{attempt.worker} asked "{attempt.question}", and the winner did not wait for an answer. '
                f'If it guessed wrongly, say so with `tiltyard revise {run.run_id} "..."`.'
            )


def _code_to_read(run: Run, winner: str | None) -> Iterator[str]:
    if winner and (finding := runner_detection(run.attempt(winner).findings)):
        yield f"The winner may do one thing in the gates and another in use: {finding}. Read that code."


def _edits_to_read(run: Run, winner: str | None) -> Iterator[str]:
    """Its code passes the base's tests, but its own versions of them are what would be merged."""
    if winner is None:
        return
    findings, rules = run.attempt(winner).findings, run.plan.contract.rules
    cut = (file.path for file in findings.files if file.lines_removed and is_test_file(file.path, rules))
    if weakened := findings.weakened_tests:
        yield (
            f"The winner weakens {listed(weakened)}, which would now pass without its fix. "
            f"Undo that part of its edits to {listed(findings.guarded_edits)} before you merge it."
        )
    elif rewritten := [path for path in cut if path in findings.guarded_edits]:
        yield f"The winner rewrites tests in {listed(rewritten)}. The old ones pass too, but read the edits."
