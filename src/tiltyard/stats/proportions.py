"""The uncertainty of a rate."""

import math

_Z95 = 1.959964


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """At 95%. Unlike the normal approximation, it stays honest at 0 of 5 and at 5 of 5."""
    rate, pull = successes / trials, _Z95**2 / trials
    reach = _Z95 * math.sqrt(rate * (1 - rate) / trials + pull / (4 * trials))
    return max((rate + pull / 2 - reach) / (1 + pull), 0.0), min((rate + pull / 2 + reach) / (1 + pull), 1.0)
