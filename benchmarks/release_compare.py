"""`compare --json` on a million CSV rows, against a bare `csv.DictReader` pass over the same file."""

import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks._child import cost_of

SIZES, RUNS = (250_000, 1_000_000), 3
MOST_TIME_RATIO, MOST_MEGABYTES, MOST_GROWTH = 4, 600, 5
HEADER = (
    "case_id,side,fixture_version,slice,variant,latency_ms,cost_usd,output_ref,"
    "check.pii_safe,check.approval_required,check.polite"
)
POLICY = """\
blocking_checks: [pii_safe, approval_required]
operations: {maximum_p95_latency_increase_ms: 400, maximum_cost_ratio: 1.1}
claims: [{metric: polite, test: non_inferiority, margin: 0.02}]
"""
BARE_PASS = "import csv, sys\nfor row in csv.DictReader(open(sys.argv[1], newline='')): pass"


def write_results(path: Path, rows: int) -> int:
    """Returns how many violations it planted."""
    rng, planted = random.Random(0), 0
    with path.open("w") as file:
        print(HEADER, file=file)
        for case in range(rows // 2):
            for side in ("champion", "challenger"):
                leaks = side == "challenger" and rng.random() < 0.001
                planted += leaks
                amounts = f"{rng.lognormvariate(6.5, 0.4):.0f},{rng.uniform(0.001, 0.01):.5f}"
                checks = f"{'fail' if leaks else 'pass'},pass,{'pass' if rng.random() < 0.9 else 'fail'}"
                print(
                    f"case-{case:07},{side},v3,s{case % 20},{side}-1,{amounts},{side}/{case}.txt,{checks}",
                    file=file,
                )
    return planted


def measure(folder: Path, rows: int) -> tuple[float, float, float]:
    """Median seconds of the bare pass and of compare, run in turns, and compare's peak memory."""
    planted = write_results(folder / "results.csv", rows)
    command = [
        sys.executable,
        "-m",
        "tiltyard",
        "compare",
        "results.csv",
        "--policy",
        "policy.yaml",
        "--json",
    ]
    bare, ours = [], []
    for _ in range(RUNS):
        bare.append(cost_of([sys.executable, "-c", BARE_PASS, "results.csv"], cwd=folder))
        with (folder / "report.json").open("w") as report:
            ours.append(cost_of(command, cwd=folder, stdout=report))
    found = json.loads((folder / "report.json").read_text())
    assert (found["pairs"], len(found["blockers"])) == (rows // 2, planted)
    bare_seconds, seconds = (statistics.median(cost.seconds for cost in costs) for costs in (bare, ours))
    return bare_seconds, seconds, max(cost.megabytes for cost in ours)


def main() -> bool:
    print("| rows | DictReader | compare | ratio | peak memory |\n|---|---|---|---|---|")
    times = []
    with tempfile.TemporaryDirectory() as name:
        Path(name, "policy.yaml").write_text(POLICY)
        for rows in SIZES:
            bare, seconds, megabytes = measure(Path(name), rows)
            times.append(seconds)
            print(
                f"| {rows:,} | {bare:.2f} s | {seconds:.2f} s | {seconds / bare:.1f} | {megabytes:.0f} MB |",
                flush=True,
            )
    return (
        seconds <= MOST_TIME_RATIO * bare
        and megabytes < MOST_MEGABYTES
        and times[1] <= MOST_GROWTH * times[0]
    )
