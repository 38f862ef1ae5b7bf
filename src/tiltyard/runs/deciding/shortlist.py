"""Which of the passing attempts comes first: by the judge's ranking, and where that is silent, by rule."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tiltyard.judging.outcome import shortfalls
from tiltyard.records.base import fingerprint
from tiltyard.records.contract import Rules
from tiltyard.records.evidence import Attempt
from tiltyard.records.judging import Ranked
from tiltyard.records.panels import Panel
from tiltyard.referee.guarded import is_test_file

_GROUNDS = (
    "its own tests prove the change",
    "it changes the fewest lines outside tests",
    "it cost least",
    "nothing else sets them apart, so the hash of the patch decided",
)


class Shortlist(NamedTuple):
    attempts: Sequence[Attempt]
    """Those that may be admitted, best first."""
    reason: str
    """Why the first comes first."""


def by_judgement(contenders: Sequence[Attempt], ranked: Ranked) -> list[Attempt]:
    """`contenders` are in the rule's order, which stands among those that the judge found level."""
    ranking = ranked.ranking
    if ranking.withheld == "unscored":
        return list(contenders)
    top = sorted(ranking.tied) if ranking.winner is None else [ranking.winner]
    return [contenders[index] for index in dict.fromkeys([*top, *ranking.order])]


def shortlist(
    contenders: Sequence[Attempt], ranked: Ranked | None, panel: Panel | None, rules: Rules
) -> Shortlist:
    if ranked is None:
        return _by_evidence(contenders, panel, rules)
    if ranked.order:
        return _by_ranking(contenders, ranked)
    tied = ranked.ranking.tied
    attempts, reason = _by_evidence(contenders[: len(tied) or None], panel, rules)
    silence = "The judge found them level." if tied else "The budget left no room for the judge."
    return Shortlist(attempts, f"{reason} {silence}")


def _by_ranking(contenders: Sequence[Attempt], ranked: Ranked) -> Shortlist:
    ranking, best = ranked.ranking, contenders[0]
    eligible = {
        name
        for index, name in enumerate(ranked.attempt_ids)
        if name in ranked.order
        and not shortfalls(ranking.same_as.get(index, index), ranking.comparisons, ranking.rubric)
    }
    reason = f"Of the {len(contenders)} attempts that passed, the judge ranks it first."
    attempts = [attempt for attempt in contenders if attempt.attempt_id in eligible]
    return Shortlist(attempts, f"{best.worker} {best.reason}. {reason}")


def _by_evidence(equals: Sequence[Attempt], panel: Panel | None, rules: Rules) -> Shortlist:
    failed = Counter(name for pairing in (panel.pairings if panel else ()) for name in pairing.failures)
    # Of attempts with the same patch, only the first was measured.
    failures = {attempt.output_id: failed[attempt.attempt_id] for attempt in reversed(equals)}
    ordered = sorted(equals, key=lambda attempt: failures[attempt.output_id])
    best = ordered[0]
    if best is equals[0]:
        return Shortlist(ordered, rule_reason(equals, rules))
    return Shortlist(ordered, f"{best.worker} {best.reason}, and fails the fewest of the others' new tests.")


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
