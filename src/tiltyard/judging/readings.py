"""Asking the judge whether two solutions understood the task differently."""

from collections.abc import Mapping, Sequence
from typing import Any

from tiltyard.judging.asking import ask_judge
from tiltyard.judging.judges.protocol import Judge
from tiltyard.judging.questions import TEXT, Form, Question
from tiltyard.judging.replies import InvalidReplyError
from tiltyard.models.chat import Token
from tiltyard.records.journal import Journal
from tiltyard.records.judging import Criterion
from tiltyard.records.panels import Reading

_RELATIONS = ["same", "different", "separate_parts"]
_CRITERION = Criterion(
    id="same_reading",
    name="Same reading",
    description="Whether the two understood the task in the same way. Differences of naming, structure, "
    "style or quality do not count: only a difference that whoever set the task would have to settle.",
)
_FORM = Form(
    "reading",
    'Reply with one JSON object: {"first": the task as A understood it, in one sentence, "second": the same '
    'for B, "relation": "same", or "different" if at most one can be what was meant, or "separate_parts" if '
    'each does another part of the task, "question": what to ask whoever set it, or "" if nothing}',
    {"first": TEXT, "second": TEXT, "relation": {"type": "string", "enum": _RELATIONS}, "question": TEXT},
)
_LONGEST_TEXT = 500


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
