"""Kill -9 at 200 random moments across run, batch, optimize and trial. $SOAK_SEED and $SOAK_KILLS vary it."""

import os
import tempfile

from tests.faults.soak import SCENARIOS, soak


def main() -> bool:
    """A broken promise raises, with what was broken."""
    seed, kills = int(os.environ.get("SOAK_SEED", "0")), int(os.environ.get("SOAK_KILLS", "200"))
    print("| command | kills | finished | provider calls | cut off, and made again |\n|---|---|---|---|---|")
    for scenario in SCENARIOS:
        with tempfile.TemporaryDirectory() as folder:
            tally = soak(scenario, kills // len(SCENARIOS), seed, folder)
        print(
            f"| {scenario} | {tally.kills} | {tally.completed} | {tally.calls} | {tally.cut_off} |",
            flush=True,
        )
    return True
