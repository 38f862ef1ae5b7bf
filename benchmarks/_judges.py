"""Simulated and recorded judges for the judging benchmark. Candidate i has the text str(i)."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from benchmarks import DATA

VERDICTS = DATA / "judging" / "vicuna80_n8_gpt4_verdicts.csv"
FOUR_JUDGES = DATA / "judging" / "vicuna80_n5_four_judges.csv"
VOTES = DATA / "judging" / "vicuna80_human_votes.csv"
POINTS = {"first": 1, "tie": 0.5, "second": 0}
"""For the candidate shown first."""


@dataclass(frozen=True)
class Trial:
    judge: Callable
    best: set[int]
    criteria: list[str]


@dataclass(frozen=True)
class Profile:
    """Means and standard deviations, in points of the 1 to 20 scale."""

    mean: float
    passing: float
    task: float
    task_criterion: float
    candidate: float
    candidate_criterion: float
    opponent: float
    call: float
    residual: float
    bias: float
    bias_spread: float
    verdicts: bool = False


PROFILES = {
    "chat": Profile(14, 0, 2, 0, 3.6, 1.2, 0.57, 0.76, 1.42, 1.87, 1.33),
    "code": Profile(13.6, 6.7, 3, 1, 5.3, 1.8, 0.46, 2, 1.6, 0.18, 0),
    "noisy": Profile(12, 0, 1, 0, 2, 1, 0.8, 1, 2.5, -1.5, 1),
    "narrow": Profile(16, 0, 1, 0.5, 1.2, 0.4, 0.2, 0.3, 0.4, 0.3, 0.2),
    "biased verdicts": Profile(12, 0, 0, 0, 2.5, 0, 0.8, 0, 1.4, 3.5, 1.5, verdicts=True),
}


def simulated(profile: Profile, size: int, count: int, seed: int = 0) -> Iterator[Trial]:
    for number in range(count):
        yield _simulate(profile, size, np.random.default_rng([seed, size, number]))


def _simulate(profile: Profile, size: int, dice: np.random.Generator) -> Trial:
    criteria = ["c0"] if profile.verdicts else ["c0", "c1", "c2"]
    if profile.passing:
        passed = np.zeros(size)
        while passed.min() == passed.max():
            passed = dice.integers(0, 2, size)
        merit = profile.passing * (passed - 0.5) + dice.normal(0, profile.candidate, size)
        best = set(np.flatnonzero(passed).tolist())
    else:
        truth = dice.normal(size=size)
        merit = profile.candidate * (0.73 * truth + 0.68 * dice.normal(size=size))
        best = {int(truth.argmax())}
    levels = dice.normal(profile.mean, profile.task) + dice.normal(0, profile.task_criterion, len(criteria))
    merits = merit[:, None] + dice.normal(0, profile.candidate_criterion, (size, len(criteria)))
    against = dice.normal(0, profile.opponent, (size, size))
    bias = dice.normal(profile.bias, profile.bias_spread)

    def judge(request):
        i, j, c = int(request.first), int(request.second), criteria.index(request.criterion.id)
        seen = np.array([merits[i, c] + against[i, j] + bias / 2, merits[j, c] + against[j, i] - bias / 2])
        seen += dice.normal(levels[c], profile.call) + dice.normal(0, profile.residual, 2)
        first, second = (min(20, max(1, round(score))) for score in seen.tolist())
        if profile.verdicts:
            return {"verdict": "first" if first > second else "second" if second > first else "tie"}
        return {"score_a": first, "score_b": second}

    return Trial(judge, best, criteria)


def recorded(size: int, count: int, seed: int = 0) -> Iterator[Trial]:
    """Random subsets of each task's eight answers. The best won the largest share of people's votes in it."""
    with VERDICTS.open() as stream:
        verdicts = {
            (row["task"], row["first"], row["second"]): row["verdict"] for row in csv.DictReader(stream)
        }
    points = defaultdict(list)
    with VOTES.open() as stream:
        for row in csv.DictReader(stream):
            won = POINTS[row["verdict"]]
            points[row["task"], row["first"], row["second"]].append(won)
            points[row["task"], row["second"], row["first"]].append(1 - won)
    tasks, models = (sorted({key[part] for key in verdicts}) for part in (0, 1))
    dice = np.random.default_rng([seed, size])
    for number in range(count):
        task, chosen = tasks[number % len(tasks)], dice.permutation(models)[:size].tolist()
        shares = [
            sum(np.mean(points[task, one, other] or [0.5]) for other in chosen if other != one)
            for one in chosen
        ]

        def judge(request, task=task, chosen=chosen):
            return {"verdict": verdicts[task, chosen[int(request.first)], chosen[int(request.second)]]}

        yield Trial(judge, {index for index in range(size) if shares[index] > max(shares) - 1e-9}, ["c0"])


def recorded_round_robin(name: str, size: int, count: int, seed: int = 0) -> Iterator[Trial]:
    """One of the four judges, on each task's answers, shuffled. The best top its own round robin."""
    with FOUR_JUDGES.open() as stream:
        verdicts = {
            (row["question_id"], row["first"], row["second"]): row["verdict"]
            for row in csv.DictReader(stream)
            if row["judge"] == name
        }
    tasks, models = (sorted({key[part] for key in verdicts}) for part in (0, 1))
    dice = np.random.default_rng([seed, size])
    for number in range(count):
        task, chosen = tasks[number % len(tasks)], dice.permutation(models)[:size].tolist()
        points = [0.0] * size
        for first, second in permutations(range(size), 2):
            won = POINTS[verdicts[task, chosen[first], chosen[second]]]
            points[first] += won
            points[second] += 1 - won

        def judge(request, task=task, chosen=chosen):
            return {"verdict": verdicts[task, chosen[int(request.first)], chosen[int(request.second)]]}

        yield Trial(judge, {index for index in range(size) if points[index] == max(points)}, ["c0"])
