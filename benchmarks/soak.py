"""200 faults at random moments: signals, and restarts of PostgreSQL. $SOAK_SEED and $SOAK_FAULTS vary it."""

import os
import tempfile

from tests.faults.soak import RESTART, SCENARIOS, SIGNALS, soak
from tests.support.postgres import Postgres

COLUMNS = (
    "scenario",
    *SIGNALS,
    "restarts",
    "provider's calls",
    "billed",
    "interrupted",
    "undone",
    "over cap",
)


def main() -> bool:
    """A broken promise raises, with what was broken."""
    seed, faults = int(os.environ.get("SOAK_SEED", "0")), int(os.environ.get("SOAK_FAULTS", "200"))
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    with Postgres() as postgres:
        for place, name in enumerate(reversed(SCENARIOS)):
            with tempfile.TemporaryDirectory() as folder:
                tally = soak(name, len(range(place, faults, len(SCENARIOS))), seed, folder, postgres)
            struck = (tally.faults[fault] for fault in (*SIGNALS, RESTART))
            money = (tally.calls, tally.billed, tally.interrupted)
            cells = (name, *struck, *money, tally.undone, f"${tally.most_over_cap:.2f}")
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return True
