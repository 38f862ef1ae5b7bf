"""Who would win the whole round robin, for a judge that gives only verdicts.

A verdict says who won and not by how much, and a judge that favours a slot hides even that. So the verdicts
heard count as they stand, and the rest are played out many times from a model of the judge.

In the model, the first candidate wins when an unseen margin is clearly above 0. The margin is the difference
in merit, plus the judge's liking for the first slot, what each of the two adds to that liking, and noise.
How large each is differs between judges, so the model is kept under many hypotheses at once, and each is
weighted by how well it has predicted the verdicts.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from tiltyard.judging.selectors.posterior import verdict_step
from tiltyard.judging.selectors.protocol import Field
from tiltyard.records.judging import HIGHEST_SCORE, LOWEST_SCORE, Scores
from tiltyard.stats.gaussian import Floats

LARGEST_FIELD = 32
"""The work of a forecast grows with the cube of the field."""
_VERDICTS = np.array([1, 0, -1], dtype=np.int8)
_SAME_TOTAL = 1e-4

# Standard deviations, where that of merit is 1, each with its prior odds.
_BIASES = ((0.3, 2), (1.5, 2), (4.0, 1))
_LEANINGS = ((0.2, 2), (1.2, 1))
_NOISES = ((0.2, 1), (0.6, 3), (1.4, 2))
_TIE_MARGINS = ((0.03, 1), (0.3, 1))
"""A verdict is a tie when the margin is within this many of its prior standard deviations."""


@dataclass(frozen=True)
class Forecast:
    scores: Floats
    """The mean score that each is expected to get, where a win is the top of the scale."""
    verdicts: NDArray[np.int8]
    """By who is first, who is second, and play: 1 if the first wins, 0 for a tie, or -1."""
    tops: NDArray[np.bool_]
    """By candidate and play: whether nobody did better."""

    def chances(self) -> Floats:
        """Those that share the top of a play share its credit."""
        return np.asarray((self.tops / self.tops.sum(axis=0)).mean(axis=1))

    def doubt(self, leader: int) -> float:
        """The chance that somebody would finish above it."""
        return 1 - float(self.tops[leader].mean())

    def telling_pairs(self) -> Iterator[tuple[int, int]]:
        """Who first and who second, by how much of the variance in who comes top their verdict explains."""
        size = len(self.scores)
        tops = self.tops.T.astype(np.float32)
        surprises = tops - tops.mean(axis=0)
        plays = (self.verdicts.reshape(size * size, -1) == _VERDICTS[:, None, None]).astype(np.float32)
        explained = ((plays @ surprises) ** 2).sum(axis=2) / np.maximum(plays.sum(axis=2), 1)
        places = np.argsort(-explained.sum(axis=0), kind="stable").tolist()
        return (divmod(place, size) for place in places if place // size != place % size)


class Forecaster:
    """A Gaussian over the merits, then the leanings, then the bias, under every hypothesis."""

    def __init__(self, field: Field) -> None:
        size = self._size = field.size
        self._weights = np.array(field.weights) / sum(field.weights)
        # By who is first and who is second: the weighted verdicts so far, and the weight still to come.
        self._heard, self._unheard = np.zeros((size, size)), 1 - np.eye(size)
        self._scored = np.zeros(size, dtype=bool)
        self._latest: Forecast | None = None

        choices = np.array(list(product(_BIASES, _LEANINGS, _NOISES, _TIE_MARGINS)))
        bias, leaning, self._noises, tie_margin = choices[:, :, 0].T
        self._log_odds = np.log(choices[:, :, 1]).sum(axis=1)
        self._edges = tie_margin * np.sqrt(2 + 2 * leaning**2 + bias**2 + self._noises**2)
        spreads = np.column_stack([np.ones((len(choices), size)), *[leaning] * size, bias])
        self._means = np.zeros_like(spreads)
        # Square roots of the covariances, so that drawing from them takes no factorising.
        self._roots = spreads[:, :, None] * np.eye(2 * size + 1)

        # Every forecast reuses these, so that it changes only with the verdicts.
        dice = np.random.default_rng(random.Random(f"{field.seed}/{field.salt}").getrandbits(64))
        self._plays = 1000 if size <= 6 else 400  # Each costs the square of the field.
        self._term_draws = _mirrored_draws(dice, (2 * size + 1,), self._plays)
        self._noise_draws = _mirrored_draws(dice, (size, size), self._plays)

    def observe(self, first: int, second: int, criterion: int, scores: Scores) -> None:
        self._heard[first, second] += self._weights[criterion] * np.sign(scores.margin)
        self._unheard[first, second] -= self._weights[criterion]
        self._scored[[first, second]] = True
        self._latest = None

        loading = np.zeros(2 * self._size + 1)
        loading[[first, second, self._size + first, self._size + second, -1]] = 1, -1, 1, 1, 1
        reach = loading @ self._roots
        gain = (self._roots @ reach[:, :, None])[:, :, 0]
        variance = (reach**2).sum(axis=1)
        shift, shrink, fit = verdict_step(
            scores.margin, self._means @ loading, variance + self._noises**2, self._edges
        )
        self._means += gain * shift[:, None]
        # Potter's update: the covariance loses `shrink` times the outer product of the gain.
        step = shrink / (1 + np.sqrt(1 - shrink * variance))
        self._roots -= (gain * step[:, None])[:, :, None] * reach[:, None, :]
        self._log_odds += fit

    def forecast(self) -> Forecast:
        self._latest = self._latest or self._tally(self._play())
        return self._latest

    def _tally(self, verdicts: NDArray[np.int8]) -> Forecast:
        """Only the scored take part. One verdict stands for all of a pair's unheard criteria."""
        scored = self._scored
        unheard = (self._unheard * np.outer(scored, scored)).astype(np.float32)
        totals = _net_wins(self._heard)[:, None] + _net_wins(verdicts * unheard[:, :, None])
        totals[~scored] = -np.inf
        mean_result = totals.mean(axis=1) / (2 * (scored.sum() - 1))
        scores = LOWEST_SCORE + (HIGHEST_SCORE - LOWEST_SCORE) * (1 + mean_result) / 2
        return Forecast(np.where(scored, scores, 0), verdicts, totals > totals.max(axis=0) - _SAME_TOTAL)

    def _play(self) -> NDArray[np.int8]:
        """A verdict on every pair in every play. Each hypothesis gets its share of the plays."""
        odds = np.exp(self._log_odds - self._log_odds.max()).cumsum()
        bounds = [0, *np.rint(self._plays * odds / odds[-1]).astype(int).tolist()]
        shares = np.diff(bounds)
        terms = self._means.T.astype(np.float32).repeat(shares, axis=1)
        roots = zip(self._roots.astype(np.float32), pairwise(bounds), strict=True)
        terms += np.concatenate([root @ self._term_draws[:, a:b] for root, (a, b) in roots if a < b], axis=1)
        merits, leanings, bias = terms[: self._size], terms[self._size : -1], terms[-1]
        noises, edges = np.array([self._noises, self._edges], np.float32).repeat(shares, axis=1)
        margins = self._noise_draws * noises
        margins += (merits + leanings + bias)[:, None]
        margins -= merits - leanings
        return np.asarray(np.subtract(margins > edges, margins < -edges, dtype=np.int8))


def _mirrored_draws(dice: np.random.Generator, shape: tuple[int, ...], plays: int) -> NDArray[np.float32]:
    """Standard normals. Every second play is the opposite of the last, which steadies the means."""
    half = dice.standard_normal((*shape, plays // 2), dtype=np.float32)
    return np.stack([half, -half], axis=-1).reshape(*shape, plays)


def _net_wins(results: NDArray[np.floating]) -> Floats:
    """Each candidate's wins less its losses, from results by who was first and who second."""
    return np.asarray(results.sum(axis=1) - results.sum(axis=0))
