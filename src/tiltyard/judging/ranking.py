"""Ranking candidates with a judge."""

import operator
from collections.abc import Sequence
from dataclasses import replace

from tiltyard.config.plugins import load_plugin
from tiltyard.config.secrets import redact
from tiltyard.errors import UsageError
from tiltyard.judging.bias import measure_bias
from tiltyard.judging.candidates import Merged, identical_groups
from tiltyard.judging.contest import CappedJournal, Contest
from tiltyard.judging.judges.function import JudgeFunction
from tiltyard.judging.judges.loading import load_judge
from tiltyard.judging.judges.protocol import Judge, judge_version
from tiltyard.judging.outcome import decide, reply_warnings, scored
from tiltyard.judging.questions import LARGEST_CANDIDATE_BYTES, is_oversized
from tiltyard.judging.rubrics import RubricLike, default_rubric, parse_rubric
from tiltyard.judging.selectors.protocol import Field, Selector
from tiltyard.records.base import fingerprint
from tiltyard.records.journal import Journal, MemoryJournal, ScopedJournal
from tiltyard.records.judging import Ranking
from tiltyard.records.providers import ModelSettings


async def arank(
    task: str,
    candidates: Sequence[str],
    *,
    judge: str | JudgeFunction | Judge,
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
    """`tiltyard.rank` for async callers, with no limit but `journal`'s.

    Calls that `journal` already holds are not made again.
    """
    _require_counts(pivots=pivots, n_evaluations=n_evaluations, concurrency=concurrency)
    if max_calls is not None:
        _require_counts(least=0, max_calls=max_calls)
    groups = identical_groups(task, candidates)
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
    merged = Merged(list(groups.values()), replace(field, size=len(candidates)).shuffled())
    oversized = sum(len(groups[text]) for text in texts if loaded.shortens and is_oversized(text))
    return Ranking(
        task=task.encode(errors="replace").decode(),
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
        warnings=(*reply_warnings(contest.comparisons, bias, len(texts)), *_size_warnings(oversized)),
        comparisons=tuple(map(merged.renumber, contest.comparisons)),
        selector=selector,
        seed=field.seed,
        pivots=pivots,
        n_evaluations=n_evaluations,
        chosen_pivots=tuple(merged.groups[pivot][0] for pivot in standings.pivots),
        judge=redact(loaded.spec),
        judge_version=judge_version(loaded),
        rubric=rubric,
    )


def _require_counts(least: int = 1, **counts: int) -> None:
    for name, count in counts.items():
        if not hasattr(count, "__index__") or count < least:
            raise UsageError("bad_count", f"{name} is {count!r}.", f"Give a whole number, {least} or more.")


def _size_warnings(oversized: int) -> list[str]:
    warning = (
        f"{oversized} of the candidates exceed {LARGEST_CANDIDATE_BYTES >> 10} KiB. The judge saw the "
        "start and the end of each, and was told how much was left out."
    )
    return [warning] if oversized else []
