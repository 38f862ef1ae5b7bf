"""A small project that keeps producing tasks of three kinds, and workers of differing skill and price."""

import json
import random
from pathlib import Path

from tiltyard.config.project import CONFIG_NAME
from tiltyard.demos.playground import PYTHON, commit_files, create_repository, script_worker

KINDS = ("docs", "bugfix", "feature")
_CHECK = """\
from pathlib import Path

def formula(name, a, b):
    return eval(Path(f"formulas/{name}.txt").read_text())

def note(name):
    return Path(f"notes/{name}.txt").read_text()

for test in Path("tests").glob("*.txt"):
    assert eval(test.read_text()), test
"""


class Workshop:
    def __init__(self, playground: Path) -> None:
        self._playground, self._luck, self._serial = playground, random.Random(0), 0
        self._workers: dict[str, str] = {}
        files = {"check.py": _CHECK, "formulas/sum.txt": "a + b"}
        self.project = create_repository(playground / "workshop", files)

    def hire(self, name: str, price: float, *skills: str) -> None:
        self.set_skills(name, *skills)
        self._workers[name] = script_worker(
            "tinkerers.py", str(self._playground / f"{name}.skills"), str(price)
        )
        workers = "".join(f"{name} = {json.dumps(spec)}\n" for name, spec in self._workers.items())
        settings = f"[workers]\n{workers}\n[referee]\ngates = {json.dumps(f'{PYTHON} -S check.py')}\n"
        commit_files(self.project.root, {CONFIG_NAME: settings}, f"Hire {name}")

    def set_skills(self, name: str, *skills: str) -> None:
        """Nothing that Tiltyard can see changes, as when a provider swaps the model behind a name."""
        (self._playground / f"{name}.skills").write_text(" ".join(skills))

    def next_task(self, kind: str) -> str:
        """Commit a flaw, and leave the test that shows it among the working files."""
        self._serial += 1
        name, a, b = f"item{self._serial}", self._luck.randint(5, 20), self._luck.randint(3, 9)
        if kind == "docs":
            task, test = f"Fix the typo in notes/{name}.txt", f"'receive' in note('{name}')"
            commit_files(self.project.root, {f"notes/{name}.txt": "we recieve orders"}, f"Write {name}")
        elif kind == "bugfix":
            task, test = (
                f"Fix a bug: {name}({a}, {b}) should be {a * b}",
                f"formula('{name}', {a}, {b}) == {a * b}",
            )
            commit_files(self.project.root, {f"formulas/{name}.txt": "a + b"}, f"Write {name}")
        else:
            wanted = (a + b) * b
            task, test = (
                f"Add a formula: {name}({a}, {b}) must give {wanted}",
                f"formula('{name}', {a}, {b}) == {wanted}",
            )
        self._test.parent.mkdir(exist_ok=True)
        self._test.write_text(test)
        return task

    def close_task(self, task: str, *, solved: bool) -> None:
        """A solved task is committed with its test, which is what makes history worth mining."""
        if solved:
            commit_files(self.project.root, {}, task)
        else:
            self._test.unlink()

    @property
    def _test(self) -> Path:
        return self.project.root / f"tests/item{self._serial}.txt"
