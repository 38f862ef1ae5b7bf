"""The standard normal distribution, without the second that importing scipy costs."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

quantile = NormalDist().inv_cdf


def pdf(z: float) -> float:
    return math.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def cdf(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2


def hazard(z: float) -> float:
    """pdf(z) / cdf(z): how far the mean of a normal moves on learning that it lies above -z."""
    return pdf(z) / cdf(z) if z > -30 else -z - 1 / z


def pdfs(z: Floats) -> Floats:
    return np.asarray(np.exp(-z * z / 2) / math.sqrt(2 * math.pi))


def cdfs(z: Floats) -> Floats:
    """`cdf` of every element, within 1e-5, and never exactly 0 or 1."""
    knots, values = _table()
    return np.asarray(np.interp(z, knots, values))


@cache
def _table() -> tuple[Floats, Floats]:
    knots = np.linspace(-7.0, 7.0, 1401)
    return knots, np.array([cdf(knot) for knot in knots])
