"""Run every benchmark, or the ones named: `python -m benchmarks [NAME]...`."""

import importlib
import pkgutil
import subprocess
import sys
import time

import benchmarks
from tests.support.processes import let_children_hear_signals

MISSED, UNMEASURED = 3, 4
SHORTFALLS = {MISSED: "missed a target", UNMEASURED: "was not measured"}


def measure(name: str) -> int:
    let_children_hear_signals()
    try:
        return 0 if importlib.import_module(f"benchmarks.{name}").main() else MISSED
    except benchmarks.UnmeasuredError as reason:
        print(f"{name} was not measured: {reason}")
        return UNMEASURED


def measure_apart(name: str) -> int:
    """In a process of its own, since a child's peak memory never reads below that of its parent."""
    print(f"\n## {name}\n", flush=True)
    started = time.monotonic()
    program = f"from benchmarks.__main__ import measure; raise SystemExit(measure({name!r}))"
    code = subprocess.run([sys.executable, "-c", program], check=False).returncode
    print(f"\n({(time.monotonic() - started) / 60:.1f} min)", flush=True)
    return code


def main(names: list[str]) -> str | None:
    available = [found.name for found in pkgutil.iter_modules(benchmarks.__path__) if found.name[0] != "_"]
    if unknown := sorted(set(names) - set(available)):
        return f"No benchmark named {', '.join(unknown)}. Choose from: {', '.join(available)}."
    # The one that downloads most comes last, so that the other figures need not wait for it.
    chosen = names or sorted(available, key=lambda name: name == "proof_live")
    codes = {name: measure_apart(name) for name in chosen}
    shortfalls = [f"{name} {SHORTFALLS.get(code, 'broke')}." for name, code in codes.items() if code]
    return "\n".join(["", *shortfalls]) if shortfalls else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
