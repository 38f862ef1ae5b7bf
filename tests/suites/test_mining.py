import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.ecosystems.racing import lay_out
from tests.ecosystems.samples import python, rust
from tests.support.repos import BUGGY, FIX, QUICK_GATE, Repo

GATE = "python -m unittest -q"
FIXED = BUGGY.replace("a - b", "a + b")


def check(claim):
    return f"import calc, unittest\nclass T(unittest.TestCase):\n    def test(self): assert {claim}\n"


def passes(shell, mined, **workers):
    flags = (f"--worker={name}=cmd:{command}" for name, command in workers.items())
    result = shell.tiltyard("batch", mined["path"], *flags, "--every-worker", "--json").json
    return {score["worker"]: score["passed"] for score in result["workers"]}


def with_a_fix(folder):
    repo = Repo(folder, {"calc.py": BUGGY, "test_calc.py": check("calc.add(3, 2) == 1")})
    repo.git("mv", "test_calc.py", "test_sums.py")
    repo.commit({"calc.py": FIXED, "test_sums.py": check("calc.add(3, 2) == 5")}, "Fix the sum")
    return repo


def test_a_renamed_test_goes_and_no_ref_shows_the_future(shell):
    with_a_fix(shell.cwd).git("tag", "v2")
    mined = shell.tiltyard("mine", "--gate", GATE, "--json").json
    seer = "git show v2:calc.py > new || git show main:calc.py > new; mv new calc.py"
    assert passes(shell, mined, honest=FIX, seer=seer) == {"honest": 1, "seer": 0}


@pytest.mark.parametrize(
    ("sample", "gate"),
    [(rust.INLINE, "cargo test"), (python.DOCSTRING, "python -m doctest calc.py")],
    ids=["rust", "doctest"],
)
def test_tests_inside_a_source_file_are_mined_without_the_fix(shell, sample, gate):
    before = sample.after(sample.cheats["delete"])
    lay_out(shell, before)
    Repo(shell.cwd, sample.fix.apply(sample.files)).git("commit", "--amend", "-qm", "Fix the sum")
    mined = shell.tiltyard("mine", "--gate", gate, "--json").json
    workers = {"honest": sample.fix.command(before.files), "idle": "touch notes"}
    assert passes(shell, mined, **workers) == {"honest": 1, "idle": 0}


@pytest.mark.parametrize(("message", "count"), [("Fix rounding", 0), ("Add halving", 1)])
def test_a_bug_whose_tests_need_an_invented_name_is_no_task(shell, message, count):
    repo = Repo(shell.cwd, {"calc.py": FIXED})
    repo.commit(
        {"calc.py": FIXED + "def half(a): return a / 2\n", "test_calc.py": check("calc.half(2) == 1")},
        message,
    )
    mined = shell.tiltyard("mine", "--gate", GATE, "--json").json
    assert (len(mined["tasks"]), len(mined["skipped"])) == (count, 1 - count)
    if count:
        assert "Use these names for what you add: half." in repo.read(".tiltyard/tasks.jsonl")


def cloned(shell, *options):
    origin = with_a_fix(shell.home / "origin")
    origin.commit({"calc.py": FIXED + "# Done.\n"})
    for setting in ("allowFilter", "allowAnySHA1InWant"):
        origin.git("config", f"uploadpack.{setting}", "true")
    origin.git("clone", "-q", *options, origin.path.as_uri(), str(shell.cwd))
    return origin


@pytest.mark.parametrize("option", ["--filter=blob:none", "--filter=tree:0", "--sparse"])
def test_an_incomplete_clone_is_mined(shell, option):
    cloned(shell, option)
    assert len(shell.tiltyard("mine", "--gate", GATE, "--json").json["tasks"]) == 1


@pytest.mark.parametrize("option", ["--filter=blob:none", "--filter=tree:0"])
def test_a_partial_clone_with_no_remote_is_named(shell, option):
    shutil.rmtree(cloned(shell, option).path)
    result = shell.tiltyard("mine", "--gate", GATE, "--json")
    assert (result.code, result.json["error"]["code"]) == (2, "partial_clone")


def test_a_shallow_clone_is_named(shell):
    cloned(shell, "--depth=2")
    result = shell.tiltyard("mine", "--gate", GATE)
    assert ("shallow clone" in result.stderr, "git fetch --unshallow" in result.stdout) == (True, True)


def test_a_package_of_a_monorepo_is_mined_from_there(shell):
    repo = Repo(shell.cwd, {"pay/calc.py": BUGGY, "pay/test_old.py": check("True")})
    repo.commit({"pay/calc.py": FIXED, "pay/test_calc.py": check("calc.add(3, 2) == 5")}, "Fix the sum")
    mined = shell.tiltyard("mine", "--gate", GATE, "--json", cwd=repo.path / "pay").json
    assert passes(shell, mined, honest=f"cd pay; {FIX}") == {"honest": 1}


def test_a_rows_own_gate_never_drops_the_hidden_ones(repo, shell):
    (file := shell.home / "tasks.csv").write_text("task,gate\nFix add,test -e done\n")
    workers = ("--worker=half=cmd:touch done", f"--worker=whole=cmd:touch done; {FIX}", "--every-worker")
    result = shell.tiltyard("batch", file, "--hidden-gate", QUICK_GATE, *workers, "--json").json
    assert {score["worker"]: score["passed"] for score in result["workers"]} == {"half": 0, "whole": 1}


def test_a_worker_keeps_its_script_on_a_base_from_before_that_was_written(shell):
    repo = with_a_fix(shell.cwd)
    mined = shell.tiltyard("mine", "--gate", GATE, "--json").json
    repo.commit({"tools/fix.sh": f'cd "$(dirname "$0")/.." && {FIX}\n', "calc.py": BUGGY})
    assert passes(shell, mined, scripted="sh tools/fix.sh") == {"scripted": 1}
    assert repo.read("calc.py") == BUGGY


def test_a_commit_that_tiltyard_made_is_mined_without_its_note_on_the_proof(shell):
    Repo(shell.cwd, {"calc.py": BUGGY, "test_calc.py": check("calc.double(2) == 4")})
    tests = f"printf %s {shlex.quote(check('calc.add(3, 2) == 5'))} > test_sums.py"
    worker = f"--worker=w=cmd:{FIX}; {tests}"
    shell.tiltyard("run", "Fix the sum\n\nIt subtracts.", "--gate", GATE, worker)
    shell.tiltyard("apply", "last", "--commit")
    mined = shell.tiltyard("mine", "--gate", GATE, "--json").json
    assert json.loads(Path(mined["path"]).read_text())["task"] == "Fix the sum\n\nIt subtracts."
