"""A worker with the skills that a file lists, for the tasks of the routing demo.

Usage: tinkerers.py SKILLS_FILE PRICE, with the task on stdin.
"""

import json
import operator
import os
import re
import sys
from pathlib import Path

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_WORDS = ("receive", "separate", "necessary")


def spelling(task: str) -> None:
    """Replace each word that has the letters of a known one."""
    for path in map(Path, re.findall(r"notes/\w+\.txt", task)):
        known = {"".join(sorted(word)): word for word in _WORDS}
        path.write_text(" ".join(known.get("".join(sorted(word)), word) for word in path.read_text().split()))


def repair(task: str) -> None:
    """Find the operator that fits the task's example."""
    for name, a, b, wanted in re.findall(r"(\w+)\((\d+), (\d+)\) should be (-?\d+)", task):
        path = Path(f"formulas/{name}.txt")
        for sign, apply in _OPERATORS.items() if path.exists() else ():
            if apply(int(a), int(b)) == int(wanted):
                path.write_text(f"a {sign} b")


def invention(task: str) -> None:
    """Search the formulas of two operators for one that fits the example."""
    for name, a, b, wanted in re.findall(r"(\w+)\((\d+), (\d+)\) must give (-?\d+)", task):
        for first, inner in _OPERATORS.items():
            for second, outer in _OPERATORS.items():
                if outer(inner(int(a), int(b)), int(b)) == int(wanted):
                    Path(f"formulas/{name}.txt").write_text(f"(a {first} b) {second} b")


if __name__ == "__main__":
    request = sys.stdin.readline()
    for skill in (spelling, repair, invention):
        if skill.__name__ in Path(sys.argv[1]).read_text():
            skill(request)
    Path(os.environ["TILTYARD_RESULT"]).write_text(json.dumps({"cost_usd": float(sys.argv[2])}))
