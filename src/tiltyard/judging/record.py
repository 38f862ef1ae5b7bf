"""A ranking as files: comparisons.json, the judge's replies, and winner.md, which explains the choice."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tiltyard.errors import UsageError
from tiltyard.judging.asking import ask_judge
from tiltyard.judging.judges import Judge
from tiltyard.judging.questions import TEXT, Question, ReplyForm
from tiltyard.judging.ranking import mean_score
from tiltyard.judging.rubrics import slug
from tiltyard.judging.selectors.matches import Matches, soft_win
from tiltyard.records.journal import Journal
from tiltyard.records.judging import Criterion, JudgedPair, Ranking, Stop, Withheld
from tiltyard.records.usage import Usage, dollars, total_usage
from tiltyard.render import description as d
from tiltyard.render.markdown import to_markdown

_REPLY_FILE = re.compile(r"judge-\d+-\d+-c\d+-.*-r\d+\.json")
STOPS: dict[Stop, str] = {
    "finished": "its schedule was complete",
    "confident": "the leader was very likely the judge's favourite",
    "exhausted": "the leader had been through every comparison",
    "call_limit": "it reached its limit of calls",
    "budget": "the budget ran out",
    "no_valid_replies": "the judge gave no valid reply",
    "judge_down": "the judge's key or quota was refused",
}
NO_WINNER: dict[Withheld, str] = {
    "unscored": "no candidate has a valid score",
    "tie": "the top candidates are level",
    "position_bias": "the replies cannot be told from position bias",
    "below_minimum": "no candidate was scored up to the rubric's minimum",
}
_MOST_QUOTES = 8
_SUMMARY = ReplyForm(
    "summary", 'Reply with one JSON object: {"summary": one short paragraph}', {"summary": TEXT}
)


@dataclass(frozen=True)
class JudgingRecord:
    """A ranking, and what is known of the candidates now that the judging is over."""

    ranking: Ranking
    labels: Sequence[str]
    models: Mapping[str, str] = field(default_factory=dict)
    """By label."""
    other_usage: Mapping[str, Usage] = field(default_factory=dict)
    """By phase, for the phases outside the ranking."""
    winner: int | None = None
    decision: str = ""
    """A run's own words. Its winner may rest on more than the ranking."""
    summary: str = ""
    """Written by a model afterwards."""

    @property
    def usage(self) -> dict[str, Usage]:
        phases = defaultdict[str, list[Usage]](list)
        if self.ranking.selector == "pivot":
            phases.update(ring=[], pivots=[])
        for each in self.ranking.comparisons:
            phases["pivots" if each.job.phase == "pivot" else each.job.phase].append(each.usage)
        nothing = total_usage([])
        parts = {
            "attempts": nothing,
            **{name: total_usage(used) for name, used in phases.items()},
            "reducer": nothing,
        }
        parts |= self.other_usage
        return {**parts, "total": total_usage(parts.values())}


def write_record(record: JudgingRecord, explanation: str, folder: Path) -> None:
    """Replaces an earlier record in `folder`, and leaves its other files alone."""
    files = {"comparisons.json": _json(comparisons_json(record)), "winner.md": explanation}
    for each in record.ranking.comparisons:
        files[_reply_path(each, record.ranking)] = _json(_reply_json(each, record.ranking))
    prepare_folder(folder)
    try:
        for stale in [path for path in (folder / "judges").iterdir() if _REPLY_FILE.fullmatch(path.name)]:
            stale.unlink()
        for name, content in files.items():
            (folder / name).write_text(content, encoding="utf-8", errors="replace")
    except OSError as error:
        raise _unwritable(folder, error) from None


def prepare_folder(folder: Path) -> None:
    try:
        (folder / "judges").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from None


def comparisons_json(record: JudgingRecord) -> dict[str, Any]:
    """In the layout of Atomic's tournament ledger, with more keys."""
    ranking, labels = record.ranking, record.labels
    matches = Matches(len(labels), [criterion.weight for criterion in ranking.rubric.criteria])
    for each in ranking.comparisons:
        matches.add(each.job, each.scores)
    wins, counts = matches.totals(count_invalid=ranking.selector == "pivot")
    means = matches.mean_preferences(count_invalid=ranking.selector == "pivot")
    phases = {(each.job.a, each.job.b): each.job.phase for each in reversed(ranking.comparisons)}
    pairs = []
    for (a, b), match in matches.played.items():
        pair = {
            "a": a,
            "b": b,
            "phase": phases[a, b],
            "valid_reports": match.reports,
            "p_ab": match.preference,
        }
        scored = zip(("mean_score_a", "mean_score_b"), match.means, strict=True) if match.reports else ()
        pairs.append({**pair, **(dict(scored) or {"invalid": True})})
    criteria = [criterion.model_dump(exclude_defaults=True) for criterion in ranking.rubric.criteria]
    extras = {
        "selector",
        "chosen_pivots",
        "stopped",
        "position_bias",
        "judge",
        "judge_version",
        "same_as",
        "warnings",
    }
    return {
        "task": ranking.task,
        "seed": ranking.seed,
        "params": {
            "n": len(labels),
            "pivots": ranking.pivots,
            "n_evaluations": ranking.n_evaluations,
            "criteria": criteria,
        },
        "comparisons": [_comparison_json(each, ranking) for each in ranking.comparisons],
        "pairs": pairs,
        "w": wins,
        "c": counts,
        "ranking": [
            {
                "label": labels[index],
                "index": index,
                "meanPreference": means[ranking.same_as.get(index, index)],
                "score": None if index in ranking.unscored else ranking.scores[index],
                "chance": ranking.chances[index] if ranking.chances else None,
            }
            for index in ranking.order
        ],
        "winner": None if record.winner is None else labels[record.winner],
        "budget": {"planned": ranking.planned_calls, "executed": ranking.calls},
        **({"model_assignment": dict(record.models)} if record.models else {}),
        "usage": {phase: _usage_json(usage) for phase, usage in record.usage.items()},
        "rubric_version": ranking.rubric.version,
        **ranking.model_dump(mode="json", include=extras),
    }


def _comparison_json(comparison: JudgedPair, ranking: Ranking) -> dict[str, Any]:
    job, scores = comparison.job, comparison.scores
    outcome: dict[str, Any] = {"invalid": True}
    if scores:
        a, b = job.in_pair_order(scores)
        outcome = {"score_a": a, "score_b": b, "p_ab": soft_win(a, b)}
    return {
        **job.model_dump(exclude={"criterion"}),
        "criterion_id": ranking.rubric.criteria[job.criterion].id,
        **outcome,
        "judge_artifact_path": _reply_path(comparison, ranking),
    }


def _reply_json(comparison: JudgedPair, ranking: Ranking) -> dict[str, Any]:
    """Scores are in the order shown."""
    outcome: dict[str, Any] = {"invalid": True, "problem": comparison.problem}
    if scores := comparison.scores:
        outcome = {"evidence": scores.evidence, "score_a": scores.first, "score_b": scores.second}
    criterion = ranking.rubric.criteria[comparison.job.criterion]
    return {
        "criterion_id": criterion.id,
        "shown": comparison.job.shown,
        **outcome,
        "replies": comparison.replies,
    }


def _reply_path(comparison: JudgedPair, ranking: Ranking) -> str:
    job = comparison.job
    name = slug(ranking.rubric.criteria[job.criterion].id)
    return f"judges/judge-{job.a}-{job.b}-c{job.criterion}-{name}-r{job.rep}.json"


def _usage_json(usage: Usage) -> dict[str, Any]:
    return {
        "calls": usage.calls,
        "input": usage.input_tokens,
        "output": usage.output_tokens,
        "cacheRead": usage.cache_read_tokens,
        "cacheWrite": usage.cache_write_tokens,
        "cost": usage.cost_usd,
        "turns": usage.turns,
        "cacheHitRate": usage.cache_hit_rate,
    }


def _json(document: object) -> str:
    return json.dumps(document, indent=2) + "\n"


def _unwritable(folder: Path, error: OSError) -> UsageError:
    return UsageError("unwritable", f"Cannot write to {folder}: {error.strerror}.", "Name a writable folder.")


def explain(record: JudgingRecord) -> str:
    ranking, winner = record.ranking, record.winner
    withheld = f"The judge names no winner: {NO_WINNER[ranking.withheld]}." if ranking.withheld else ""
    header, *rows = standings(ranking, list(record.labels))
    how: d.Blocks = [
        f"{method(ranking)} Judge: {ranking.judge}, version {ranking.judge_version}.",
        f"Rubric version {ranking.rubric.version}. Spent in all: {dollars(record.usage['total'].cost_usd)}.",
        *map(d.warning, ranking.warnings),
    ]
    summary: d.Blocks = ["Written by a model after the ranking was fixed.", record.summary]
    blocks: d.Blocks = [
        record.decision,
        withheld if ranking.planned_calls else "There was nothing to compare.",
        f"Task: {ranking.task}",
        d.Section("Ranking", [d.Grid(header, rows)]),
        d.Section("How it was judged", how),
        d.Section("The judge's evidence", [d.Items(list(_quotes(record))[:_MOST_QUOTES])]),
        d.Section("Summary", summary if record.summary else []),
    ]
    return to_markdown(
        d.Description("No winner" if winner is None else f"Winner: {record.labels[winner]}", blocks)
    )


def method(ranking: Ranking) -> str:
    bias = ranking.position_bias
    return (
        f"The {ranking.selector} selector made {ranking.calls} calls, of {ranking.planned_calls} planned, "
        f"and stopped because {STOPS[ranking.stopped]}."
    ) + (f" Being shown first was worth {bias.points:+.1f} points." if bias else "")


def standings(ranking: Ranking, labels: list[str]) -> Iterator[list[str]]:
    """A header, then a row for each candidate, best first."""
    # A judge that gives only verdicts scores no criterion.
    criteria = {
        place: criterion.name
        for place, criterion in enumerate(ranking.rubric.criteria)
        if any(mean_score(index, ranking.comparisons, place) is not None for index in ranking.order)
    }
    chance = ["chance of being the judge's favourite"] if ranking.chances else []
    yield ["candidate", "score", *chance, *criteria.values()]
    for index in ranking.order:
        judged = ranking.same_as.get(index, index)
        means = (mean_score(judged, ranking.comparisons, place) for place in criteria)
        yield [
            labels[index] + (f" (same as {labels[judged]})" if judged != index else ""),
            "unscored" if index in ranking.unscored else f"{ranking.scores[index]:.3g}",
            *([_percent(ranking.chances[index])] if ranking.chances else []),
            *("-" if mean is None else f"{mean:.1f}" for mean in means),
        ]


async def summarise(judge: Judge, task: str, winner: str, runner_up: str, journal: Journal) -> str:
    """Empty if the judge gives none."""
    about = Criterion(id="summary", name="Summary", description="A was chosen over B. Say how they differ.")
    question = Question(task, winner, runner_up, about, form=_SUMMARY)
    heard = await ask_judge(
        judge, question, lambda fields, *_: str(fields.get("summary") or ""), journal, "summary"
    )
    return heard.value or ""


def _percent(chance: float) -> str:
    return "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _quotes(record: JudgingRecord) -> Iterator[str]:
    ranking = record.ranking
    leader = ranking.order[0] if record.winner is None else record.winner
    for each in reversed(ranking.comparisons):
        if each.scores and each.scores.evidence and ranking.same_as.get(leader, leader) in each.job.shown:
            a, b = (record.labels[index] for index in each.job.shown)
            name = ranking.rubric.criteria[each.job.criterion].name
            yield f"{name}, with {a} as A and {b} as B: {' '.join(each.scores.evidence)}"
