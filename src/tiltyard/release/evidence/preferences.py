"""Preferences files: one vote per case, reviewer and display order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tiltyard.release.terms import SIDES, Decision, Problem
from tiltyard.tables.cells import name_key
from tiltyard.tables.reader import Row, read_table
from tiltyard.tables.writer import csv_text

TieReason = Literal["both_acceptable", "both_fail", "rubric_unclear", "unstated"]

COLUMNS = (
    *("case_id", "slice", "decision", "reason", "reviewer", "judge", "judge_version", "rubric_version"),
    *("shown_first", "fixture_version", "champion_hash", "challenger_hash"),
)
_DECISIONS: dict[str, Decision] = {
    "challenger": "challenger",
    "champion": "champion",
    "tie": "tie",
    "review": "review",
    "cannot_judge": "review",
    "needs_review": "review",
    "": "review",
    "excluded": "excluded",
    "exclude": "excluded",
}
_TIE_REASONS: tuple[TieReason, ...] = ("both_acceptable", "both_fail", "rubric_unclear")


@dataclass(frozen=True, slots=True)
class Vote:
    """A model's vote names its `judge`. Any other is a person's."""

    case_id: str
    decision: Decision
    slice: str = ""
    reason: str = ""
    reviewer: str = ""
    judge: str = ""
    judge_version: str = ""
    rubric_version: str = ""
    shown_first: str = ""
    fixture_version: str = ""
    champion_hash: str = ""  # of the outputs that were judged
    challenger_hash: str = ""
    file: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)

    @property
    def tie_reason(self) -> TieReason:
        words = name_key(self.reason[:80])
        return next((reason for reason in _TIE_REASONS if words.startswith(reason)), "unstated")

    @property
    def judge_identity(self) -> str:
        versions = {"version": self.judge_version, "rubric": self.rubric_version}
        return ", ".join(
            [self.judge, *(f"{name} {value}" for name, value in versions.items() if value)]
        ).strip(", ")

    def problem(self, code: str, reason: str) -> Problem:
        return Problem(case_id=self.case_id, reason=reason, code=code, file=self.file, line=self.line or None)


@dataclass(frozen=True)
class Preferences:
    votes: Mapping[str, Sequence[Vote]]  # by case
    problems: tuple[Problem, ...] = ()
    warnings: tuple[str, ...] = ()

    def all_votes(self) -> list[Vote]:
        return [vote for votes in self.votes.values() for vote in votes]


def load_preferences(paths: Iterable[Path]) -> Preferences:
    votes: dict[str, list[Vote]] = defaultdict(list)
    problems: list[Problem] = []
    warnings: list[str] = []
    for path in paths:
        table = read_table(path, ("case_id", "decision"), warnings.append)
        if table.columns:
            table.require("case_id", "caseid")
            table.require("decision")
        for row in table.rows:
            vote = _vote(row)
            earlier = next(
                (other for other in votes.get(vote.case_id, ()) if _voter(other) == _voter(vote)), None
            )
            if problem := _fault(row, vote, earlier):
                problems.append(problem)
            elif earlier:
                warnings.append(f"{row.where} repeats the vote on {vote.case_id}, which was counted once.")
            else:
                votes[vote.case_id].append(vote)
    return Preferences(dict(votes), tuple(problems), tuple(warnings))


def preferences_csv(votes: Iterable[Vote]) -> str:
    return csv_text(COLUMNS, ([getattr(vote, column) for column in COLUMNS] for vote in votes))


def settle(votes: Sequence[Vote]) -> Decision:
    """People outrank judges. Reviewers need a majority, and each must keep to a verdict in both orders."""
    if len(votes) == 1:
        return votes[0].decision
    by_voter: dict[tuple[str, str], set[Decision]] = defaultdict(set)
    for vote in [vote for vote in votes if not vote.judge] or votes:
        by_voter[vote.reviewer, vote.judge].add(vote.decision)
    verdicts: Counter[Decision] = Counter(
        said.pop() if len(said) == 1 else "review" for said in by_voter.values()
    )
    return next((decision for decision, count in verdicts.items() if 2 * count > len(by_voter)), "review")


def _vote(row: Row) -> Vote:
    cells = {column: row.text(column) for column in COLUMNS if column in row.cells and column != "decision"}
    cells["case_id"] = row.text("case_id", "caseid")
    if "shown_first" in cells:
        cells["shown_first"] = cells["shown_first"].lower()
    decision = _DECISIONS.get(name_key(row.text("decision")), "review")
    return Vote(**cells, decision=decision, file=str(row.path), line=row.line)


def _voter(vote: Vote) -> tuple[str, ...]:
    return vote.reviewer, vote.judge, vote.judge_version, vote.rubric_version, vote.shown_first


def _fault(row: Row, vote: Vote, earlier: Vote | None) -> Problem | None:
    if not vote.case_id:
        return vote.problem("blank_id", "blank case id")
    if name_key(word := row.text("decision")) not in _DECISIONS:
        return vote.problem(
            "unknown_decision", f"unknown decision {word!r}: use champion, challenger, tie or review"
        )
    if vote.shown_first not in ("", *SIDES):
        return vote.problem("unknown_side", f"unknown side {vote.shown_first!r} in shown_first")
    if vote.decision == "excluded" and not vote.reason:
        return vote.problem("unexplained_exclusion", "an exclusion needs a reason")
    if earlier and earlier.decision != vote.decision:
        return vote.problem("duplicate", f"duplicate vote that contradicts {earlier.file}:{earlier.line}")
    return None
