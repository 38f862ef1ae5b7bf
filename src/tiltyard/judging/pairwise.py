"""One blind verdict on two texts, from a judge that may say it cannot tell."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from tiltyard.judging.asking import ask_judge
from tiltyard.judging.judges.protocol import Judge
from tiltyard.judging.questions import VERDICT, Question
from tiltyard.judging.replies import read_scores, texts_in
from tiltyard.models.chat import Token
from tiltyard.records.base import Record
from tiltyard.records.journal import Journal
from tiltyard.records.judging import Criterion, Rubric
from tiltyard.records.usage import Usage

Choice = Literal["first", "second", "tie", "cannot_judge", "invalid"]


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
