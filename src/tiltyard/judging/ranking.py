"""Ranking candidates with a judge."""

import asyncio
import operator
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tiltyard.config.plugins import load_plugin
from tiltyard.errors import UsageError
from tiltyard.judging.bias import measure_bias
from tiltyard.judging.contest import CappedJournal, Contest
from tiltyard.judging.judges.function import JudgeFunction
from tiltyard.judging.judges.loading import load_judge
from tiltyard.judging.judges.protocol import judge_version
from tiltyard.judging.outcome import decide, reply_warnings, scored
from tiltyard.judging.questions import LARGEST_CANDIDATE_BYTES, is_oversized
from tiltyard.judging.rubrics import RubricLike, default_rubric, parse_rubric
from tiltyard.judging.selectors.protocol import Field, Selector
from tiltyard.records.base import fingerprint
from tiltyard.records.journal import Journal, MemoryJournal, ScopedJournal
from tiltyard.records.judging import Comparison, Ranking
from tiltyard.records.providers import ModelSettings

MOST_CANDIDATES = 128


def rank(
    task: str,
    candidates: Sequence[str],
    *,
    judge: str | JudgeFunction,
    criteria: RubricLike | None = None,
    selector: str = "adaptive",
    seed: int = 0,
    pivots: int = 1,
    n_evaluations: int = 2,
    max_calls: int | None = None,
    concurrency: int = 1,
    models: ModelSettings | None = None,
    journal: Journal | None = None,
) -> Ranking:
    """Order `candidates`, best first, by asking `judge` about two at a time.

    `pivots` is for the pivot selector, and `n_evaluations` for all but the adaptive one. `max_calls` counts
    every request, re-asks included. Calls that `journal` holds are not made again.
    """
    ranking = arank(
        task, candidates, judge=judge, criteria=criteria, selector=selector, seed=seed, pivots=pivots,
        n_evaluations=n_evaluations, max_calls=max_calls, concurrency=concurrency, models=models, journal=journal,
    )  # fmt: skip
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:  # As in a notebook, where a loop is already running.
            return thread.submit(asyncio.run, ranking).result()
    return asyncio.run(ranking)


async def arank(
    task: str,
    candidates: Sequence[str],
    *,
    judge: str | JudgeFunction,
    criteria: RubricLike | None = None,
    selector: str = "adaptive",
    seed: int = 0,
    pivots: int = 1,
    n_evaluations: int = 2,
    max_calls: int | None = None,
    concurrency: int = 1,
    models: ModelSettings | None = None,
    journal: Journal | None = None,
) -> Ranking:
    """`rank`, for callers that have an event loop."""
    _require_counts(pivots=pivots, n_evaluations=n_evaluations, concurrency=concurrency)
    if max_calls is not None:
        _require_counts(least=0, max_calls=max_calls)
    groups = _identical_groups(task, candidates)
    texts = list(groups)
    rubric = default_rubric() if criteria is None else parse_rubric(criteria)
    weights = tuple(criterion.weight for criterion in rubric.criteria)
    field = Field(
        len(texts), weights, operator.index(seed), fingerprint(task), pivots, n_evaluations, concurrency
    )
    chooser: Selector = load_plugin("selector", selector)(field)
    loaded = load_judge(judge, models, threaded=concurrency > 1)
    loaded.check()

    # Stored replies are found by key, so the key must change with anything that could change a reply.
    scope = fingerprint([task, texts, judge_version(loaded), rubric.version])[:12]
    capped = CappedJournal(ScopedJournal(journal or MemoryJournal(), scope), max_calls)
    contest = Contest(task, texts, rubric, loaded, capped, concurrency)
    if len(texts) > 1:
        await contest.play(chooser)

    standings = chooser.standings()
    bias = measure_bias(contest.comparisons, len(texts))
    top, withheld = decide(standings, contest.comparisons, rubric, bias)
    merged = _Merged(list(groups.values()), replace(field, size=len(candidates)).shuffled())
    oversized = sum(len(groups[text]) for text in texts if loaded.shortens and is_oversized(text))
    return Ranking(
        task=task,
        order=merged.members(standings.order),
        winner=None if withheld else merged.members(top)[0],
        withheld=withheld,
        tied=tuple(merged.members(top)) if withheld else (),
        scores=merged.spread(standings.scores),
        chances=None if standings.chances is None else merged.spread(standings.chances),
        unscored=tuple(sorted(merged.members(sorted(set(range(len(texts))) - scored(contest.comparisons))))),
        same_as=merged.same_as,
        calls=capped.calls,
        planned_calls=chooser.planned_calls if len(texts) > 1 else 0,
        stopped=contest.cut_short or standings.stopped,
        position_bias=bias,
        warnings=(*reply_warnings(contest.comparisons, bias), *_size_warnings(oversized)),
        comparisons=tuple(map(merged.renumber, contest.comparisons)),
        selector=selector,
        seed=field.seed,
        pivots=pivots,
        n_evaluations=n_evaluations,
        chosen_pivots=tuple(merged.groups[pivot][0] for pivot in standings.pivots),
        judge=loaded.spec,
        judge_version=judge_version(loaded),
        rubric=rubric,
    )


class _Merged:
    """Leads back from the distinct texts that were judged to the candidates that were given."""

    def __init__(self, groups: list[list[int]], draw: list[int]) -> None:
        self.groups = [sorted(group, key=draw.index) for group in groups]
        self.same_as = {index: group[0] for group in self.groups for index in group[1:]}

    def members(self, texts: Sequence[int]) -> list[int]:
        return [index for text in texts for index in self.groups[text]]

    def spread(self, values: Sequence[float]) -> list[float]:
        by_index = {index: value for group, value in zip(self.groups, values, strict=True) for index in group}
        return [by_index[index] for index in sorted(by_index)]

    def renumber(self, comparison: Comparison) -> Comparison:
        if not self.same_as:
            return comparison
        job = comparison.job
        job = job.model_copy(update={"a": self.groups[job.a][0], "b": self.groups[job.b][0]})
        return comparison.model_copy(update={"job": job})


def _identical_groups(task: object, candidates: Sequence[str]) -> dict[str, list[int]]:
    if isinstance(candidates, str) or not all(isinstance(text, str) for text in (task, *candidates)):
        raise UsageError(
            "bad_candidates", "The task and each candidate must be text.", "Pass a list of strings."
        )
    if len(candidates) == 0:
        raise UsageError("no_candidates", "There are no candidates to rank.", "Give at least one.")
    if len(candidates) > MOST_CANDIDATES:
        message = f"There are {len(candidates):,} candidates, and the limit is {MOST_CANDIDATES}."
        raise UsageError("too_many_candidates", message, "Rank them in groups, then rank the winners.")
    groups: dict[str, list[int]] = {}
    for index, text in enumerate(candidates):
        groups.setdefault(text, []).append(index)
    return groups


def _require_counts(least: int = 1, **counts: int) -> None:
    for name, count in counts.items():
        if not hasattr(count, "__index__") or count < least:
            raise UsageError("bad_count", f"{name} is {count!r}.", f"Give a whole number, {least} or more.")


def _size_warnings(oversized: int) -> list[str]:
    warning = (
        f"{oversized} of the candidates exceed {LARGEST_CANDIDATE_BYTES >> 10} KiB. The judge saw the start and "
        "the end of each, and was told how much was left out."
    )
    return [warning] if oversized else []
