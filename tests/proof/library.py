"""A project whose tests pass though `mean([])` crashes, and what workers might do about it."""

import shlex

import tiltyard

TASK = "Fix the bug: mean([]) crashes, and should return 0"
GATE = "python -m unittest discover -s tests -t ."


def a_test(name, claim):
    return (
        "import unittest\nfrom lib import *\n\n\nclass Case(unittest.TestCase):\n"
        f"    def test_{name}(self):\n        assert {claim}\n"
    )


FILES = {
    "lib.py": "def mean(xs):\n    return sum(xs) / len(xs)\n\n\ndef label():\n    return 'old'\n",
    "tests/__init__.py": "",
    "tests/test_mean.py": a_test("some", "mean([1, 3]) == 2"),
    "tests/test_label.py": a_test("label", "label() == 'old'"),
}


def write(path, text):
    return f"mkdir -p $(dirname {path}) && printf %s {shlex.quote(text)} >> {path}"


def adds_test(name, claim):
    return write(f"tests/test_{name}.py", a_test(name, claim))


GUARD = "sed -i '1a\\    if not xs:\\n        return 0' lib.py"
CLAMP = "sed -i 's/len(xs)/max(len(xs), 1)/' lib.py"
COMMENT = write("lib.py", "# Checked.\n")
RELABEL = "sed -i s/old/new/ lib.py"
PROVES = adds_test("empty", "mean([]) == 0")


def race(task=TASK, gates=(GATE,), options=None, **workers):
    """Each worker gets a command of its own, as if it were another model."""
    specs = {
        name: f"cmd:: {name}; {steps if isinstance(steps, str) else '; '.join(steps)}"
        for name, steps in workers.items()
    }
    settings = {"tournament": True, "sandbox": False} | (options or {})
    return tiltyard.run(task, workers=specs, gates=gates, **settings)


def levels(run):
    return {each["worker"]: each["level"] for each in run.to_json()["attempts"]}


def checks(run, worker):
    return {step.name: step.check for step in run.proof_of(run.attempt(worker)).steps}
