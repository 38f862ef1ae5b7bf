"""The offline files, which share the dashboard's evidence."""

from pathlib import Path

from tests.release import files
from tests.support.repos import FIX, Repo
from tests.support.websites import HOSTILE, assert_inert, words
from tiltyard.cli.views.reports import write_routing_report, write_run_report
from tiltyard.config.project import Project
from tiltyard.ledger.store import Ledger


def report_on(folder, run_id):
    with Ledger.of(Project.find(folder)) as ledger:
        document = write_run_report(ledger, run_id, Path("report.html")).read_text()
    assert_inert(document)
    assert 'href="/' not in document
    assert "<form" not in document
    return words(document)


def test_a_run_leads_with_its_decision_and_holds_all_its_evidence(world):
    text = report_on(world.folder, world.race)
    order = ("admit", "Why this route", "timeline", "required proof", "return a", "from the gate", "<b>|seen")
    assert [text.index(part) for part in order[:5]] == sorted(text.index(part) for part in order[:5])
    for part in (*order[5:], "Spent: at least $0.33", "w1 (a1) was chosen instead", "Vetoed."):
        assert part in text


def test_a_batch_shows_rates_and_why_a_worker_failed(world):
    text = report_on(world.folder, world.batch)
    assert "good 2 of 2 100% 34% to 100%" in text
    assert "exited with code 1" in text


def test_the_routing_report_maps_kinds_to_workers(world):
    project = Project.find(world.folder)
    with Ledger.of(project) as ledger:
        text = words(write_routing_report(project, ledger, Path("routing.html")).read_text())
    for part in ("2 of 2 accepted · $0.20 each", "Acceptance against cost", "Needed a tournament 75%"):
        assert part in text


def test_a_panel_shows_its_camps(shell):
    repo = Repo(shell.cwd, {"lib.py": "def mean(xs):\n    return 0\n"})
    changes = (f"printf 'def mean({name}, done):\\n    return 1\\n' > lib.py" for name in ("a", "b, c"))
    run = repo.run(*changes, gates=["grep -q done lib.py"], sandbox=False)
    text = report_on(repo.path, run.run_id)
    assert "Camp 1 w1 (a1)" in text
    assert "Camp 2 w2 (a2)" in text


def test_a_text_answer_is_shown_as_text(shell):
    run = Repo(shell.cwd).run("echo '<b>diff --git</b>'", gates=["grep -q diff"], text=True, sandbox=False)
    assert "<b>diff --git</b>" in report_on(shell.cwd, run.run_id).partition("Answers")[2]


def test_the_report_command(shell, repo):
    assert shell.tiltyard("report", "--output", "empty.html", "--json").json["run_id"] is None
    assert "no evidence yet" in Path("empty.html").read_text()
    run = repo.run(FIX, sandbox=False)
    written = shell.tiltyard("report", "--output", "out/run.html", "--json").json
    assert written["run_id"] == run.run_id
    assert "w1 passed every gate" in Path(written["path"]).read_text()
    assert shell.tiltyard("report", "nope", "--output", "x.html").code == 2
    assert not Path("x.html").exists()


def test_compare_writes_a_redacted_report_and_keeps_its_exit_code(shell):
    rows = files.pair(HOSTILE, "pass", "fail", slice=HOSTILE, variant=("a", HOSTILE), output=("", "ACCT-77"))
    files.evidence(rows, redact=[r"ACCT-\d+"])
    assert shell.tiltyard("compare", "results.csv", "--policy", "policy.yaml", "--html", "c.html").code == 1
    document = Path("c.html").read_text()
    assert_inert(document)
    assert "ACCT-77" not in document
    assert "the challenger fails safe on 1 case" in words(document)
