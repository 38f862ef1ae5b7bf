"""Putting questions to a judge, within a cap on calls: one re-ask each, and then it is invalid.

A contest compares many candidates. A single question asks which of two texts is better, or whether they read
the task differently.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Generic, Literal, TypeVar

from tiltyard.judging.judges import Judge
from tiltyard.judging.questions import (
    TEXT,
    VERDICT,
    InvalidReplyError,
    Question,
    ReplyForm,
    read_scores,
    reply_fields,
    texts_in,
)
from tiltyard.judging.selectors.protocol import Selector
from tiltyard.models.chat import Token
from tiltyard.records.base import Record
from tiltyard.records.journal import BudgetExhaustedError, Journal, allowance_of
from tiltyard.records.judging import Criterion, JudgeCall, JudgedPair, Rubric, Scores, Stop
from tiltyard.records.proof import Reading
from tiltyard.records.usage import Usage, total_usage
from tiltyard.records.workers import LASTING_FAULTS

T = TypeVar("T")
Reader = Callable[[Mapping[str, Any], Question, Sequence[Token]], T]


@dataclass(frozen=True)
class ParsedReply(Generic[T]):
    value: T | None
    """None is invalid, and `problem` says why."""
    problem: str | None
    replies: tuple[str, ...]
    usage: Usage
    judge_down: bool = False
    """Its key, quota or plan was refused, so asking again is pointless."""


async def ask_judge(
    judge: Judge, question: Question, read: Reader[T], journal: Journal, key: str
) -> ParsedReply[T]:
    """Raises `BudgetExhaustedError` only if not even the first call may be made."""
    heard = await ask_once(judge, question, read, journal, key)
    return await ask_again(heard, judge, question, read, journal, key)


async def ask_once(
    judge: Judge, question: Question, read: Reader[T], journal: Journal, key: str
) -> ParsedReply[T]:
    answer = await judge.answer(question, journal, key)
    replies = (answer.text,)
    if answer.fault:
        return ParsedReply(
            None, answer.fault.message, replies, answer.usage, answer.fault.kind in LASTING_FAULTS
        )
    if answer.error:
        return ParsedReply(None, answer.error, replies, answer.usage)
    try:
        value = read(reply_fields(answer.text, question), question, answer.tokens)
    except InvalidReplyError as error:
        return ParsedReply(None, f"the reply is unusable: {error}", replies, answer.usage)
    return ParsedReply(value, None, replies, answer.usage)


async def ask_again(
    heard: ParsedReply[T], judge: Judge, question: Question, read: Reader[T], journal: Journal, key: str
) -> ParsedReply[T]:
    """Re-ask if need be, in a fresh context, so that the judge does not defend its first reply."""
    if heard.value is not None or heard.judge_down:
        return heard
    try:
        again = await ask_once(judge, replace(question, reask=True), read, journal, f"{key}-reask")
    except BudgetExhaustedError:
        return heard
    return replace(
        again, replies=heard.replies + again.replies, usage=total_usage([heard.usage, again.usage])
    )


@dataclass
class CappedJournal:
    """Every request passes through a journal, so a cap here also counts re-asks and retries."""

    journal: Journal
    limit: int | None = None
    calls: int = 0
    refused: Stop | None = None

    async def begin(self, key: str) -> str | None:
        if self.limit is not None and self.calls >= self.limit:
            self.refused = "call_limit"
            raise BudgetExhaustedError(f"the limit of {self.limit} judge calls is reached")
        self.calls += 1
        try:
            return await self.journal.begin(key)
        except BudgetExhaustedError:
            self.calls -= 1
            self.refused = "budget"
            raise

    async def finish(self, key: str, result: str, usage: Usage) -> None:
        await self.journal.finish(key, result, usage)

    async def note(self, key: str, text: str) -> None:
        await self.journal.note(key, text)

    async def allowance(self, key: str) -> float | None:
        return await allowance_of(self.journal, key)


@dataclass
class Contest:
    task: str
    texts: Sequence[str]
    rubric: Rubric
    judge: Judge
    journal: CappedJournal
    concurrency: int = 1
    comparisons: list[JudgedPair] = field(default_factory=list)
    judge_down: bool = False

    @property
    def cut_short(self) -> Stop | None:
        return "judge_down" if self.judge_down else self.journal.refused

    async def play(self, selector: Selector) -> None:
        while not self.cut_short and (jobs := selector.next_jobs()):
            for comparison in await self.compare(jobs):
                selector.observe(comparison.job, comparison.scores)

    async def compare(self, jobs: Sequence[JudgeCall]) -> list[JudgedPair]:
        """In the order of `jobs`, without those that the limits left no room for."""
        heard: dict[JudgeCall, ParsedReply[Scores]] = {}
        for wave in self._waves(jobs):
            await self._send(wave, heard)
        made = []
        for job in filter(heard.__contains__, jobs):
            last = heard[job]
            if not self.judge_down:
                last = await ask_again(
                    last, self.judge, self._question(job), read_scores, self.journal, _key(job)
                )
            made.append(
                JudgedPair(
                    job=job, scores=last.value, problem=last.problem, replies=last.replies, usage=last.usage
                )
            )
        self.comparisons += made
        return made

    def _waves(self, jobs: Sequence[JudgeCall]) -> list[Sequence[JudgeCall]]:
        """A prefix is cached only once a call has finished: first the task's, then each pair's."""
        openers = list({job.shown: job for job in reversed(jobs)}.values())
        warming = set(openers)
        first, rest = ([job for job in jobs if (job in warming) == wanted] for wanted in (True, False))
        return [first, rest] if self.comparisons else [first[:1], first[1:], rest]

    async def _send(self, wave: Sequence[JudgeCall], heard: dict[JudgeCall, ParsedReply[Scores]]) -> None:
        waiting = iter(wave)

        async def send_in_turn() -> None:
            for job in waiting:
                if self.judge_down:
                    return
                try:
                    heard[job] = await ask_once(
                        self.judge, self._question(job), read_scores, self.journal, _key(job)
                    )
                except BudgetExhaustedError:
                    continue  # A later job may have a stored reply, which costs nothing.
                self.judge_down |= heard[job].judge_down

        if self.concurrency == 1:
            return await send_in_turn()
        senders = [asyncio.ensure_future(send_in_turn()) for _ in wave[: self.concurrency]]
        try:
            await asyncio.gather(*senders)
        finally:
            for sender in senders:
                sender.cancel()

    def _question(self, job: JudgeCall) -> Question:
        first, second = (self.texts[index] for index in job.shown)
        return Question(self.task, first, second, self.rubric.criteria[job.criterion], self.rubric.note)


def _key(job: JudgeCall) -> str:
    return f"{job.phase}/{job.a}-{job.b}-c{job.criterion}-r{job.rep}"


Choice = Literal["first", "second", "tie", "cannot_judge", "invalid"]
UNCHANGED = "(An empty patch: the code stays as it is.)"
_BORDERLINE = 10
_RELATIONS = ["same", "different", "separate_parts"]
_CRITERION = Criterion(
    id="same_reading",
    name="Same reading",
    description="Whether the two understood the task in the same way. Differences of naming, structure, "
    "style or quality do not count: only a difference that whoever set the task would have to settle.",
)
_FORM = ReplyForm(
    "reading",
    'Reply with one JSON object: {"first": the task as A understood it, in one sentence, "second": the same '
    'for B, "relation": "same", or "different" if at most one can be what was meant, or "separate_parts" if '
    'each does another part of the task, "question": what to ask whoever set it, or "" if nothing}',
    {"first": TEXT, "second": TEXT, "relation": {"type": "string", "enum": _RELATIONS}, "question": TEXT},
)
_LONGEST_TEXT = 500


class Preference(Record):
    verdict: Choice
    reason: str
    """The judge's evidence, or what was wrong with its reply."""
    replies: tuple[str, ...]
    usage: Usage


async def prefer(
    judge: Judge, task: str, first: str, second: str, rubric: Rubric, journal: Journal, key: str
) -> Preference:
    """One call on the whole rubric, in the order given. Ask in both orders to cancel position bias."""
    question = Question(task, first, second, overall(rubric), rubric.note, VERDICT)
    heard = await ask_judge(judge, question, _read_choice, journal, key)
    verdict, reason = heard.value or ("invalid", heard.problem or "")
    return Preference(verdict=verdict, reason=reason, replies=heard.replies, usage=heard.usage)


def overall(rubric: Rubric) -> Criterion:
    """The whole rubric as one criterion."""
    if len(rubric.criteria) == 1:
        return rubric.criteria[0]
    lines = (f"- {each.name} (weight {each.weight:g}): {each.description}" for each in rubric.criteria)
    return Criterion(id="overall", name="Overall", description="\n".join(("All of these:", *lines)))


def _read_choice(fields: Mapping[str, Any], question: Question, _: Sequence[Token]) -> tuple[Choice, str]:
    reason = " ".join(texts_in(fields.get("evidence")))
    if fields.get("verdict") in ("cannot_judge", "cannot judge"):
        return "cannot_judge", reason
    margin = read_scores(fields, question).margin
    return ("first" if margin > 0 else "second" if margin < 0 else "tie"), reason


async def against_base(
    judge: Judge, task: str, patch: str, rubric: Rubric, journal: Journal
) -> list[JudgedPair]:
    """Both orders. Candidate 0 is the patch."""
    description = f"Whether the task is done once it is applied.\n{overall(rubric).description}"
    criterion = Criterion(id="does_the_task", name="Does the task", description=description)
    only = Rubric(criteria=(criterion,), note=rubric.note)
    jobs = [JudgeCall(a=0, b=1, criterion=0, phase="approval", rep=rep, swapped=rep == 1) for rep in (0, 1)]
    return await Contest(task, (patch, UNCHANGED), only, judge, CappedJournal(journal)).compare(jobs)


def objection(comparisons: Sequence[JudgedPair]) -> str | None:
    """Why the judge has not approved, or None if it has."""
    pairs = [each.job.in_pair_order(each.scores) for each in comparisons if each.scores]
    if len(pairs) < 2:
        problems = (each.problem for each in comparisons if each.problem)
        return f"the judge gave no valid view of it ({next(problems, 'its calls or the budget ran out')})"
    wins = sum(patch > base for patch, base in pairs)
    if wins == 1 and sum(patch < base for patch, base in pairs) == 1:
        return "the judge's verdict against the unchanged base turned with the order, which is position bias"
    if wins < 2:
        return "the judge did not find it better than the unchanged base"
    score = fmean(patch for patch, _ in pairs)
    return f"the judge scored it only {score:.3g} of 20" if score <= _BORDERLINE else None


async def compare_readings(
    judge: Judge, task: str, first: str, second: str, journal: Journal, key: str
) -> Reading | None:
    """None if the judge has no view. A difference stops the run, so it must be seen in both orders."""

    async def ask(shown_first: str, shown_second: str, suffix: str) -> Reading | None:
        question = Question(task, shown_first, shown_second, _CRITERION, form=_FORM)
        heard = await ask_judge(judge, question, _read, journal, f"{key}/{suffix}")
        return heard.value if isinstance(heard.value, Reading) else None

    reading = await ask(first, second, "forth")
    if reading is None or reading.relation == "same":
        return reading
    again = await ask(second, first, "back")
    return reading if again and again.relation != "same" else None


def _read(fields: Mapping[str, Any], question: Question, _: Sequence[Token]) -> Reading | str:
    if "relation" not in fields and fields.keys() & {"score_a", "verdict"}:
        return "It can only score, so a re-ask would be wasted."
    if fields.get("relation") not in _RELATIONS:
        raise InvalidReplyError(f"its relation is not one of {', '.join(_RELATIONS)}")
    texts = {name: _one_line(fields.get(name)) for name in ("first", "second", "question")}
    return Reading(relation=fields["relation"], **texts)


def _one_line(value: object) -> str:
    return " ".join(str(value or "").encode(errors="replace").decode().split())[:_LONGEST_TEXT]
