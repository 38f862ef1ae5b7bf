"""What the replies so far say about each candidate's quality, and about the judge.

A score is the candidate's merit, plus its merit on that criterion, the judge's liking for the first slot, a
lasting error about that pair, and noise. All are Gaussian. How large each is differs between judges, so the
model is kept under many hypotheses at once, and each is weighted by how well it has predicted the replies.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np

from tiltyard.records.judging import Scores
from tiltyard.stats.gaussian import Floats, cdfs, pdfs

_TYPICAL_SCORE = 12.0
_MERIT, _ON_CRITERION, _BIAS, _PAIR, _LEVEL, _CRITERION_LEVEL, _MARGIN_NOISE, _SUM_NOISE = range(8)
_TERMS = 6

# Standard deviations in points of the 1 to 20 scale, each with its prior odds.
_MERITS = ((1.5, 1), (4.5, 3))
_CRITERION_SHARES = ((0.05, 1), (0.35, 4), (1.2, 1))
_BIASES = ((1.5, 2), (5.0, 1))
_SCORE_NOISES = ((0.25, 1), (1.2, 3), (2.3, 6), (4.5, 2))
_SUM_FACTORS = ((1.5, 3), (4.0, 1))
_VERDICT_NOISES = ((0.5, 1), (2.5, 4), (5.0, 4), (10.0, 1))
_VERDICT_BIASES = ((1.0, 1), (4.0, 4), (10.0, 1))
_RULED_OUT = 10
"""A hypothesis is dropped once its log odds are this far behind the best."""
_ROWS_AT_A_TIME = 16
_TIE_MARGIN = 0.2
"""A verdict is a tie when the unseen margin is within this many of its prior standard deviations."""


@cache
def _hypotheses(verdicts: bool) -> tuple[Floats, Floats]:
    """The variance of each term under each hypothesis, and the hypotheses' log odds."""
    if verdicts:
        # Verdicts have no scale of their own, so one size of merit is enough.
        grid = product(_MERITS[-1:], _CRITERION_SHARES, _VERDICT_BIASES, _VERDICT_NOISES, _SUM_FACTORS[:1])
    else:
        grid = product(_MERITS, _CRITERION_SHARES, _BIASES, _SCORE_NOISES, _SUM_FACTORS)
    choices = np.array(list(grid))
    merit, share, bias, noise, factor = choices[:, :, 0].T
    level = np.full_like(merit, 5.0)
    spreads = (merit, merit * share, bias, noise / 3, level, level * 0.3, noise, noise * factor)
    return np.stack(spreads, axis=1) ** 2, np.log(choices[:, :, 1]).sum(axis=1)


class Posterior:
    """A Gaussian process over the observations, extended by one row for each, under every hypothesis."""

    def __init__(self, size: int, weights: Sequence[float], *, verdicts: bool) -> None:
        self._size = size
        self._weights = np.array(weights) / sum(weights)
        self._variances, prior_odds = _hypotheses(verdicts)
        self._log_odds = prior_odds.copy()
        count = len(prior_odds)
        spread = self._variances[:, _MERIT] + self._variances[:, _ON_CRITERION] * (self._weights**2).sum()
        # The last place of the means and covariances is the position bias.
        self._means = np.zeros((count, size + 1))
        self._covariances = spread[:, None, None] * np.eye(size + 1)
        self._covariances[:, size, size] = self._variances[:, _BIAS]
        # One row for each observation so far: who took part and with what sign, and what it taught.
        self._loadings = np.zeros((0, size + 1))
        self._contexts = np.zeros((0, 2))
        self._whitening = np.zeros((count, 0, 0))
        self._gains = np.zeros((count, 0, size + 1))
        self._shifts, self._shrinks = np.zeros((count, 0)), np.zeros((count, 0))

    def observe(self, first: int, second: int, criterion: int, scores: Scores) -> None:
        self._update(first, second, criterion, scores.margin, is_sum=False, is_verdict=scores.verdict_only)
        if not scores.verdict_only:
            total = scores.first + scores.second - 2 * _TYPICAL_SCORE
            self._update(first, second, criterion, total, is_sum=True, is_verdict=False)
        self._drop_ruled_out()

    def belief(self) -> tuple[Floats, Floats]:
        """The qualities' means and covariance, averaged over the hypotheses."""
        odds = np.exp(self._log_odds - self._log_odds.max())
        odds /= odds.sum()
        means = odds @ self._means
        apart = self._means - means
        covariance = np.tensordot(odds, self._covariances, 1) + (apart.T * odds) @ apart
        return means[:-1], covariance[:-1, :-1]

    def _update(
        self, first: int, second: int, criterion: int, value: float, *, is_sum: bool, is_verdict: bool
    ) -> None:
        loading = np.zeros(self._size + 1)
        loading[[first, second, -1]] = (1, 1, 0) if is_sum else (1, -1, 1)
        self._make_room(loading, (criterion, is_sum))
        prior = self._variances[:, :_TERMS] @ self._overlaps()
        row = len(self._loadings) - 1
        whitening = self._whitening[:, :row, :row]
        past = (whitening @ prior[:, :-1, None])[:, :, 0]
        explained = past * self._shrinks
        noise = self._variances[:, _SUM_NOISE if is_sum else _MARGIN_NOISE]
        expected = (past * self._shifts).sum(axis=1)
        variance = prior[:, -1] - (past * explained).sum(axis=1) + noise
        if is_verdict:
            edge = _TIE_MARGIN * np.sqrt(prior[:, -1] + noise)
            shift, shrink, fit = verdict_step(value, expected, variance, edge)
        else:
            shift, shrink, fit = _score_step(value, expected, variance)

        merit = self._variances[:, _MERIT] + self._variances[:, _ON_CRITERION] * self._weights[criterion]
        gain = merit[:, None] * loading
        gain[:, -1] = self._variances[:, _BIAS] * loading[-1]
        gain -= (explained[:, None, :] @ self._gains[:, :row])[:, 0]
        self._means += gain * shift[:, None]
        self._covariances -= gain[:, :, None] * (gain * shrink[:, None])[:, None, :]
        self._log_odds += fit
        self._whitening[:, row, :row] = -(explained[:, None, :] @ whitening)[:, 0]
        self._whitening[:, row, row] = 1
        self._gains[:, row] = gain
        self._shifts = np.column_stack([self._shifts, shift])
        self._shrinks = np.column_stack([self._shrinks, shrink])

    def _make_room(self, loading: Floats, context: tuple[int, bool]) -> None:
        self._loadings = np.vstack([self._loadings, loading])
        self._contexts = np.vstack([self._contexts, context])
        if len(self._loadings) > self._gains.shape[1]:
            same, more = (0, 0), (0, _ROWS_AT_A_TIME)
            self._whitening = np.pad(self._whitening, (same, more, more))
            self._gains = np.pad(self._gains, (same, more, same))

    def _drop_ruled_out(self) -> None:
        kept = self._log_odds > self._log_odds.max() - _RULED_OUT
        if kept.mean() > 0.75:
            return  # Too few to be worth the copying.
        self._variances, self._log_odds = self._variances[kept], self._log_odds[kept]
        self._means, self._covariances = self._means[kept], self._covariances[kept]
        self._whitening, self._gains = self._whitening[kept], self._gains[kept]
        self._shifts, self._shrinks = self._shifts[kept], self._shrinks[kept]

    def _overlaps(self) -> Floats:
        """For each term, how much of it the newest observation shares with every observation."""
        criteria, sums = self._contexts.T
        merits = self._loadings[:, :-1] @ self._loadings[-1, :-1]
        same_criterion = criteria == criteria[-1]
        slots = self._loadings[:, -1] * self._loadings[-1, -1]
        same_pair = slots * merits / 2 * (np.abs(merits) == 2)
        levels = 4 * sums * sums[-1]
        return np.stack([merits, merits * same_criterion, slots, same_pair, levels, levels * same_criterion])


def _score_step(value: float, expected: Floats, variance: Floats) -> tuple[Floats, Floats, Floats]:
    """How far to shift the means and shrink the covariances, and the log likelihood."""
    surprise = value - expected
    return surprise / variance, 1 / variance, -(surprise**2 / variance + np.log(variance)) / 2


def verdict_step(
    value: float, expected: Floats, variance: Floats, edge: Floats
) -> tuple[Floats, Floats, Floats]:
    """The same for a verdict, which only says in what range the margin fell: match its first two moments.

    A margin within `edge` of 0 is a tie.
    """
    spread = np.sqrt(variance)
    low = edge if value > 0 else -edge if value == 0 else -np.inf
    high = -edge if value < 0 else edge if value == 0 else np.inf
    # The clipping keeps one freak verdict from overturning all the others.
    below, above = np.clip((low - expected) / spread, -8, 3.5), np.clip((high - expected) / spread, -3.5, 8)
    chance = cdfs(above) - cdfs(below) + 1e-5
    moved = (pdfs(below) - pdfs(above)) / chance
    narrowed = np.clip(moved**2 + (above * pdfs(above) - below * pdfs(below)) / chance, 0, 1)
    return moved / spread, narrowed / variance, np.log(chance)
