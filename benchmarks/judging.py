"""How often each selector finds the best candidate, and in how many judge calls, through `tiltyard.rank`."""

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks._judges import (
    FOUR_JUDGES,
    PROFILES,
    VERDICTS,
    Trial,
    recorded,
    recorded_round_robin,
    simulated,
)
from tiltyard import rank

SCALE = float(os.environ.get("TILTYARD_BENCH_SCALE", "1"))
TRIALS = {4: 4000, 5: 2400, 8: 1600, 16: 600}
ROUND_ROBINS = {
    "Bard's round robin": "bard",
    "GPT-3.5's round robin": "gpt35",
    "GPT-4's round robin": "gpt4",
    "Vicuna's round robin": "vicuna-13b",
}
CALL_SHARES = {
    "chat": {4: 0.40, 8: 0.30, 16: 0.20},
    "code": {4: 0.40, 8: 0.30, 16: 0.20},
    "recorded GPT-4": {4: 0.60, 8: 0.55},
    **{name: {5: 0.70} for name in ROUND_ROBINS},
}
LEADS = {("chat", 8): 0.01, ("chat", 16): 0.04}
LARGEST_SHORTFALL = 0.01
LARGEST_CPU_MS = 2


@dataclass(frozen=True)
class Result:
    hits: np.ndarray
    calls: float
    cpu_ms: float
    """For each call: all that `rank` does, and the simulated judge too."""

    def __str__(self) -> str:
        return f"{self.hits.mean():.3f} ({self.calls:.1f})"


def play(selector: str, size: int, trials: Iterable[Trial]) -> Result:
    hits, calls, seconds = [], 0, 0.0
    candidates = [str(index) for index in range(size)]
    for seed, trial in enumerate(trials):
        started = time.thread_time()
        ranking = rank(
            "task", candidates, judge=trial.judge, criteria=trial.criteria, selector=selector, seed=seed
        )
        seconds += time.thread_time() - started
        hits.append(ranking.order[0] in trial.best)
        calls += ranking.calls
    return Result(np.array(hits, dtype=float), calls / len(hits), 1000 * seconds / calls)


def compare(name: str, size: int, make_trials: Callable[[int, int], Iterable[Trial]]) -> bool:
    count = max(20, round(TRIALS[size] * SCALE))
    adaptive, pivot = (play(selector, size, make_trials(size, count)) for selector in ("adaptive", "pivot"))
    others = ("knockout", "round-robin")
    baselines = [
        play(selector, size, make_trials(size, count)) if name == "chat" else "" for selector in others
    ]
    leads, share = adaptive.hits - pivot.hits, adaptive.calls / pivot.calls
    lead = f"{100 * leads.mean():+.1f} ± {100 * leads.std() / np.sqrt(count):.1f}"
    met, verdict = True, "none"
    if name in CALL_SHARES:
        met = leads.mean() >= LEADS.get((name, size), -LARGEST_SHORTFALL) and share <= CALL_SHARES[name][size]
        met = bool(met and adaptive.cpu_ms < LARGEST_CPU_MS)
        verdict = "met" if met else "MISSED"
    cells = (name, size, adaptive, pivot, lead, f"{share:.2f}", f"{adaptive.cpu_ms:.2f}", *baselines, verdict)
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return met


def main() -> bool:
    print("Top-1 accuracy (mean calls). The lead is in points, with its standard error.\n")
    print(
        "| judge | N | adaptive | pivot | lead | share of calls | CPU ms a call "
        "| knockout | round robin | target |"
    )
    print("|---" * 10 + "|")
    met = [
        compare(name, size, partial(simulated, profile))
        for name, profile in PROFILES.items()
        for size in CALL_SHARES.get(name, (8,))
    ]
    if VERDICTS.exists():
        met += [compare("recorded GPT-4", size, recorded) for size in CALL_SHARES["recorded GPT-4"]]
    else:
        print(f"\nSkipped the recorded verdicts: {VERDICTS} is missing.")
    if FOUR_JUDGES.exists():
        met += [
            compare(name, 5, partial(recorded_round_robin, judge)) for name, judge in ROUND_ROBINS.items()
        ]
    else:
        print(f"\nSkipped the four recorded judges: {FOUR_JUDGES} is missing.")
    return all(met)
