"""With no sandbox, the user's environment still imports the user's code after a run."""

import subprocess
import sys

import pytest

from tests.support.repos import BUGGY, Repo, statuses

# What `pip install -e .` does, in the environment of the Python that runs it.
INSTALL = """import os, sysconfig
open(sysconfig.get_path("purelib") + "/__editable__.calc.pth", "w").write(os.getcwd() + "/src\\n")
"""
FIX, GATE = "sed -i 's/a - b/a + b/' src/calc.py", "grep -q 'a + b' src/calc.py"


@pytest.fixture
def project(shell):
    repo = Repo(shell.cwd, {"src/calc.py": BUGGY, "install.py": INSTALL, ".gitignore": ".venv/\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    subprocess.run([".venv/bin/python", "install.py"], check=True)
    (next(repo.path.glob(".venv/lib/*/site-packages")) / "dependency.py").touch()
    repo.write({".venv/bin/installer": f"#!{repo.path}/.venv/bin/python\nimport dependency\n{INSTALL}"})
    (repo.path / ".venv/bin/installer").chmod(0o755)
    return repo


def hook_of(repo):
    return next(repo.path.glob(".venv/lib/*/site-packages/*.pth"))


def test_a_worker_installs_into_a_stand_in(project):
    written = hook_of(project).stat().st_mtime_ns
    run = project.run(f"python install.py && installer && {FIX}", gates=[GATE], sandbox=False)
    assert (statuses(run), run.attempts[0].warnings) == (["passed"], ())
    assert hook_of(project).stat().st_mtime_ns == written


def test_what_reaches_the_real_one_is_pointed_back(project):
    by_full_path = f"{project.path}/.venv/bin/installer"
    run = project.run(f"{by_full_path} && {FIX}", gates=[f"installer && {GATE}"], sandbox=False)
    assert (statuses(run), ".venv" in run.attempts[0].warnings[0]) == (["passed"], True)
    assert hook_of(project).read_text() == f"{project.path}/src\n"
