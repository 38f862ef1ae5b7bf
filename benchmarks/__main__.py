"""Run every benchmark, or the ones named: `python -m benchmarks [NAME]...`."""

import importlib
import pkgutil
import sys

import benchmarks

available = [found.name for found in pkgutil.iter_modules(benchmarks.__path__) if found.name[0] != "_"]
chosen = sys.argv[1:] or available
if unknown := sorted(set(chosen) - set(available)):
    sys.exit(f"No benchmark named {', '.join(unknown)}. Choose from: {', '.join(available)}.")
missed = []
for name in chosen:
    print(f"\n## {name}\n", flush=True)
    if not importlib.import_module(f"benchmarks.{name}").main():
        missed.append(name)
sys.exit(f"\nTargets missed: {', '.join(missed)}" if missed else 0)
