"""Reading a judge's reply. Whatever is not clearly an answer to the question is invalid."""

import json
import math
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from tiltyard.judging.questions import Question
from tiltyard.models.chat import Token
from tiltyard.records.judging import HIGHEST_SCORE, LOWEST_SCORE, Scores

_MIDDLE = (LOWEST_SCORE + HIGHEST_SCORE) / 2
_VERDICTS = {
    "first": (HIGHEST_SCORE, LOWEST_SCORE),
    "second": (LOWEST_SCORE, HIGHEST_SCORE),
    "tie": (_MIDDLE, _MIDDLE),
}
_THINKING = re.compile(r"\s*<(think|thinking|thought|reasoning)>.*?(</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_MOST_OBJECTS = 200


class InvalidReplyError(ValueError):
    """Says what was wrong with the reply."""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise InvalidReplyError("it repeats a key")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)


def reply_fields(text: str, question: Question) -> dict[str, Any]:
    """The reply's one JSON object: alone, in a code fence, or after a thinking block."""
    thinking = _THINKING.match(text)
    text = text[thinking.end() if thinking else 0 :].strip()
    if not text:
        raise InvalidReplyError("it is empty")
    if re.match(r"\[\s*\{", text):
        raise InvalidReplyError("it is not a JSON object")
    answers = []
    for source, fields in _objects(text):
        if source == text:
            return fields
        is_answer = fields.keys() & {"verdict", "score_a", *question.form.fields}
        if is_answer and not _is_quoted(source, question) and fields not in answers:
            answers.append(fields)
    if len(answers) != 1:
        raise InvalidReplyError("it holds several answers" if answers else "it holds no JSON answer")
    return answers[0]


def _objects(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    end = 0
    for start in islice(_OBJECT_START.finditer(text), _MOST_OBJECTS):
        if start.start() < end:
            continue
        try:
            fields, end = _DECODER.raw_decode(text, start.start())
        except InvalidReplyError:
            raise
        except (ValueError, RecursionError):
            continue
        yield text[start.start() : end], fields


def _is_quoted(source: str, question: Question) -> bool:
    """A judge that quotes a verdict planted in a candidate has not given that verdict."""
    squeezed = "".join(source.split())
    return any(squeezed in "".join(candidate.split()) for candidate in (question.first, question.second))


def read_scores(fields: Mapping[str, Any], question: Question, tokens: Sequence[Token] = ()) -> Scores:
    if fields.get("criterion_id") not in (None, question.criterion.id, question.criterion.name):
        raise InvalidReplyError(f"it is about another criterion than {question.criterion.id}")
    evidence = texts_in(fields.get("evidence"))
    if "score_a" in fields or "score_b" in fields:
        first, second = (_expected(_score(fields, key), key, tokens) for key in ("score_a", "score_b"))
        return Scores(first=first, second=second, evidence=evidence)
    verdict = fields.get("verdict")
    if not isinstance(verdict, str) or verdict not in _VERDICTS:
        raise InvalidReplyError("it has neither scores nor a verdict of first, second or tie")
    first, second = _VERDICTS[verdict]
    return Scores(first=first, second=second, verdict_only=True, evidence=evidence)


def texts_in(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(str(item).encode(errors="replace").decode() for item in items if item)


def _score(fields: Mapping[str, Any], key: str) -> int:
    value = fields.get(key)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or value not in range(LOWEST_SCORE, HIGHEST_SCORE + 1):
        raise InvalidReplyError(f"its {key} is not a whole number from {LOWEST_SCORE} to {HIGHEST_SCORE}")
    return int(fields[key])


def _expected(written: int, key: str, tokens: Sequence[Token]) -> float:
    """The mean over the scores that the model might have written there, weighted by their probability."""
    places = list(re.finditer(rf'"{key}"\s*:\s*(\d+)', "".join(token.text for token in tokens)))
    if not places or places[-1][1] != str(written):
        return written
    end = 0
    for token in tokens:
        end += len(token.text)
        if end > places[-1].start(1):
            break
    rivals = [(text.strip(' :",'), logprob) for text, logprob in token.alternatives]
    odds = [
        (int(text), math.exp(logprob)) for text, logprob in rivals if re.fullmatch("[1-9]|1[0-9]|20", text)
    ]
    # Where numbers are written digit by digit, a "1" may be the start of 15, and its odds say nothing.
    if end < places[-1].end(1) or (written < 10 and not _has_whole_numbers(odds)):
        return written
    total = sum(chance for _, chance in odds)
    return sum(score * chance for score, chance in odds) / total if total > 0.5 else written


def _has_whole_numbers(odds: Sequence[tuple[int, float]]) -> bool:
    return any(score >= 10 for score, _ in odds) or all(score > 2 for score, _ in odds)
