"""The router against its baselines on the OpenHands Index, and the time that one decision takes."""

import random
import time
from statistics import median

from benchmarks import DATA
from tiltyard.routing.outcomes import read_outcomes
from tiltyard.routing.replay import Conditions, Pool, Score, replay
from tiltyard.routing.router import Router

MIXED = [
    *("claude-fable-5", "claude-opus-4-8", "GPT-5.5", "GPT-5.4"),
    *("Gemini-3.5-Flash", "Kimi-K2.6", "MiniMax-M3", "DeepSeek-V4-Pro"),
]
ONE_VENDOR = ["claude-fable-5", "claude-opus-4-8", "claude-opus-4-6", "claude-sonnet-4-5"]
# Column: workers, tasks kept, least acceptance, most spend.
COLUMNS = {
    "mixed": (MIXED, None, 1.0, 0.26),
    "one-vendor": (ONE_VENDOR, None, 1.0, 0.53),
    "mixed, first 100": (MIXED, 100, 0.98, 0.30),
}
HARDER = {
    "router, 20% of bad attempts pass the gate": Conditions(leak=0.2),
    "the same, told afterwards": Conditions(leak=0.2, told=True),
    "router, $1 of review per failed attempt": Conditions(review_usd=1.0),
}


def cell(score: Score) -> str:
    return f"{100 * score.accepted_share:.1f} / {100 * score.spend_share:.1f}"


def named_pools(outcomes) -> bool:
    rows, met = {}, True
    for workers, first, least_accepted, most_spent in COLUMNS.values():
        pool = Pool.of(outcomes, workers)
        scores = replay(pool, first=first).scores
        met &= scores[0].accepted_share >= least_accepted and scores[0].spend_share <= most_spent
        harder = {name: replay(pool, first=first, conditions=how).scores[0] for name, how in HARDER.items()}
        for name, score in ({score.policy: score for score in scores} | harder).items():
            rows.setdefault(name, []).append(cell(score))
    print(f"| accepted % / spend % | {' | '.join(COLUMNS)} |\n|---|---|---|---|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return met


def random_pools(outcomes) -> None:
    models = sorted({outcome.worker for outcome in outcomes})
    pools = (Pool.of(outcomes, random.Random(number).sample(models, 6)) for number in range(20))
    scores = [replay(pool, seeds=3).scores[0] for pool in pools]
    print("\n| 20 random six-worker pools, 3 seeds each | least | median | most |\n|---|---|---|---|")
    for field in ("accepted_share", "spend_share"):
        shares = [getattr(score, field) for score in scores]
        print(f"| {field.replace('_', ' ')} | {min(shares):.0%} | {median(shares):.0%} | {max(shares):.0%} |")


def decision_time() -> bool:
    router, luck = Router([f"worker-{number}" for number in range(20)], worth=10), random.Random(0)
    choosing = learning = 0.0
    for task in map(str, range(2000)):
        kind, started = f"kind-{luck.randrange(20)}", time.process_time()
        worker = router.choose(task, kind)[0]
        chosen = time.process_time()
        router.observe(task, kind, worker, accepted=luck.random() < 0.7, cost_usd=luck.random())
        choosing, learning = choosing + chosen - started, learning + time.process_time() - chosen
    print(
        f"\n20 workers, 20 kinds: {choosing / 2:.2f} ms of CPU to choose, {learning / 2:.2f} ms to observe."
    )
    return choosing / 2 < 2


def main() -> bool:
    outcomes = read_outcomes(DATA / "routing" / "openhands_index.csv")
    met = named_pools(outcomes)
    random_pools(outcomes)
    return decision_time() and met
