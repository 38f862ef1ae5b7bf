import re

from tests.support.needs import PROJECT
from tests.workers.bench import GATE, make_repo


def test_the_documented_plug_in_wins_a_run(shell, tmp_path):
    page = (PROJECT / "docs/workers.md").read_text()
    (tmp_path / "replace_worker.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    metadata = tmp_path / "replace_worker-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: replace-worker\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[tiltyard.workers]\nreplace = replace_worker:Replace\n")
    make_repo(shell.cwd)
    arguments = ("run", "Fix add", "--worker", "mine=replace:a - b=a + b", "--gate", GATE, "--json")
    assert shell.tiltyard(*arguments, env={"PYTHONPATH": str(tmp_path)}).json["winner"] == "mine"
