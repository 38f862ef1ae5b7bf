import pytest

from tests.support.repos import Repo
from tiltyard.config.project import Project
from tiltyard.measuring.harness import find_harness
from tiltyard.records.contract import Rules
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.snapshot import take_snapshot
from tiltyard.workspace.trees import Trees

FILES = {
    "lib.py": "def work(): ...\n",
    "solo.py": "print(sum(range(9)))\n",
    "drive.py": "import lib\nlib.work()\n",
    "app.py": "import lib\n",
    "test_app.py": "import app\n",
    "score.py": "import lib\nprint('METRIC n=1')\n",
    "bench.sh": "python benchmarks/inner.py lib.py\n",
    "benchmarks/inner.py": "",
    "big [1].csv": "1\n",
    "words.txt": "a\n",
    "Makefile": "time:\n\tpython benchmarks/inner.py\n",
}


@pytest.mark.parametrize(
    ("command", "wish", "allow", "protected"),
    [
        ("python solo.py", "", (), []),
        ("python solo.py words.txt 'big [1].csv'", "", (), ["words.txt", "big [1].csv"]),
        ("wc -c words.txt", "", (), []),
        ("python ./drive.py", "", (), ["drive.py"]),
        ("python drive.py", "Speed up drive.py", (), []),
        ("python drive.py", "", ("drive.py",), []),
        ("python app.py", "", (), []),
        ("python score.py", "", (), ["score.py"]),
        ("sh bench.sh lib.py", "Speed up bench.sh", (), ["bench.sh", "benchmarks/inner.py"]),
        ("python -m benchmarks.inner", "", (), ["benchmarks/inner.py"]),
        ("cd benchmarks && python inner.py", "", (), ["benchmarks/inner.py"]),
        ("make time", "", (), ["Makefile", "benchmarks/inner.py"]),
    ],
)
def test_what_a_command_names_is_protected_unless_it_is_the_program(
    shell, tmp_path, command, wish, allow, protected
):
    base = take_snapshot(Project.find(Repo(shell.cwd, FILES).path))
    harness = find_harness(Trees(base, tmp_path / "git"), base.tree, [command], Rules(allow=allow), wish)
    assert {path for path in FILES if matches(path, harness.patterns)} == set(protected)
