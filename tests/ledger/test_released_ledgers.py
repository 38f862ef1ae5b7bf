"""A ledger that any released version wrote opens, whole, in this one. So does all else in its project."""

import contextlib
import itertools
import shutil
import sqlite3
import tarfile
from pathlib import Path

import pytest

from tests.released.surface import entry_types, pinned
from tests.released.tour import EVIDENCE, command
from tests.support.repos import BUGGY
from tiltyard.ledger import schema
from tiltyard.ledger.events import Event
from tiltyard.ledger.integrity import verify_ledger
from tiltyard.ledger.store import Ledger

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("*.sqlite"))
PROJECTS = sorted(Path(__file__).with_name("fixtures").glob("*.tar.xz"))
LEDGER = ".tiltyard/ledger.sqlite"


def test_the_current_schema_has_its_fixture():
    assert schema.REVISION in [path.stem for path in FIXTURES]


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_it_opens_whole(fixture, shell):
    path, types = shutil.copy(fixture, shell.home), entry_types()
    with Ledger(path) as ledger:
        assert verify_ledger(ledger).problems == ()
        assert len({type(event.entry(types[event.type])) for event in ledger.scan()}) > 15
    runs = shell.tiltyard("runs", "--ledger", path, "--json").json["runs"]
    for run in {run["mode"]: run for run in reversed(runs)}.values():
        assert shell.tiltyard("show", run["run_id"], "--ledger", path, "--json").json["decision"] == "admit"
    assert "chore" in [
        kind["kind"] for kind in shell.tiltyard("policy", "--ledger", path, "--json").json["kinds"]
    ]


def succeed(*arguments):
    code, document = command(*arguments)
    assert code == 0, document
    return document


def stored(query):
    with contextlib.closing(sqlite3.connect(LEDGER)) as database:
        return [value for (value,) in database.execute(query)]


@pytest.fixture(params=PROJECTS, ids=lambda path: path.name.partition(".")[0])
def project(request, shell):
    """A repository with its state folder, settings, trials, policy, approval, labels and export."""
    with tarfile.open(request.param) as archive:
        archive.extractall(shell.cwd)


@pytest.fixture
def in_place(project, shell):
    """As if it had been made in this folder, with hashes to match."""
    (origin,) = stored("SELECT DISTINCT repo FROM runs")
    with contextlib.closing(sqlite3.connect(LEDGER)) as database, database:
        database.execute("DROP TRIGGER events_no_update")
        database.execute("UPDATE events SET payload = replace(payload, ?, ?)", (origin, str(shell.cwd)))
        database.execute("UPDATE runs SET repo = ?", (str(shell.cwd),))
        digests = {}
        for event in itertools.starmap(
            Event, database.execute("SELECT * FROM events ORDER BY seq").fetchall()
        ):
            digests[event.stream] = event.digest_after(digests.get(event.stream, ""))
            database.execute("UPDATE events SET digest = ? WHERE seq = ?", (digests[event.stream], event.seq))
    for path in shell.cwd.glob(".tiltyard/git/*/objects/info/alternates"):
        path.write_text(path.read_text().replace(origin, str(shell.cwd)))
    succeed("trust")


def test_every_released_entry_type_and_kind_of_run_is_stored():
    with tarfile.open(PROJECTS[-1]) as archive:
        archive.extractall()

    def values(entry_type, path):
        return set(
            stored(f"SELECT json_extract(payload, '$.{path}') FROM events WHERE type = '{entry_type}'")
        )

    assert set(stored("SELECT type FROM events")) == pinned()["declared"]["entry types"]
    assert values("run.started", "mode") == {"task", "batch", "mine", "optimize", "trial"}
    assert values("trial.invoked", "command") == {"trial", "judge"}
    assert values("run.reply", "kind") == {"answer", "revision"}
    assert True in values("run.planned", "tests_first") & values("run.planned", "tournament")
    assert None in values("run.planned", "contract.base"), "a text task"
    assert values("run.planned", "contract.bench") - {None}, "a task with a benchmark"
    assert set(stored("SELECT decision FROM runs")) >= {"admit", "reject", "ask", None}


def test_every_entry_and_run_of_a_project_opens(project):
    types, decisions = entry_types(), stored("SELECT decision FROM runs ORDER BY seq")
    with Ledger(LEDGER) as ledger:
        assert verify_ledger(ledger).problems == ()
        opened = {event.entry(types[event.type]).entry_type for event in ledger.scan()}
    assert opened == set(stored("SELECT type FROM events"))
    run_ids = stored("SELECT run_id FROM runs ORDER BY seq")
    assert [succeed("show", run_id)["decision"] for run_id in run_ids] == decisions
    for run_id in run_ids:
        assert run_id in Path(succeed("report", run_id, "--output=out/run.html")["path"]).read_text()
    assert succeed("costs")["total"]["cost_usd"] == pytest.approx(*stored("SELECT sum(cost_usd) FROM spend"))
    assert succeed("rollout", "status", "support")["state"] == "killed"


def test_its_export_is_imported(project):
    ledger = "--ledger=out/new.sqlite"
    imported = succeed("import", "release/export.jsonl.gz", ledger)
    assert succeed("verify", ledger) == imported | {"problems": []}
    assert succeed("import", "release/export.jsonl.gz") == {"events": 0, "artifacts": 0}


def test_its_settings_policies_approval_and_labels_hold(project):
    succeed("trust")
    assert succeed("route", "Tidy up")["kind"] == "chore"
    votes = "--preferences=release/trial/preferences.csv"
    assert succeed("compare", *EVIDENCE, votes)["approval"]["approver"] == "Ann"
    labelled = command("compare", *EVIDENCE, "--preferences=release/labels.csv")[1]["preferences"]
    assert labelled["champion"] + labelled["challenger"] == 1
    assert succeed("compare", "release/trial", "--policy=release/drafted.yaml", "--observe")["cases"] == 2
    assert succeed("audit", "release/pairs.jsonl")["rows"] == 2


def test_its_killed_run_is_resumed_and_applied(in_place, shell):
    before = succeed("show", "last")
    assert (before["decision"], [each["status"] for each in before["attempts"]]) == (None, ["failed"])
    after = succeed("resume", "last")
    assert (after["winner"], after["attempts"][0]) == ("late", before["attempts"][0])
    succeed("apply", "last", "--yes")
    assert (shell.cwd / "calc.py").read_text() == BUGGY.replace("a - b", "a + b")


@pytest.mark.parametrize("mode", ["batch", "optimize", "trial"])
def test_what_its_budget_stopped_goes_on(in_place, mode):
    (run_id,) = stored(f"SELECT run_id FROM runs WHERE mode = '{mode}' AND decision = 'ask'")
    succeed("resume", run_id, "--budget=5")
    assert succeed("show", run_id)["decision"] == "admit"


def test_its_proposed_tests_are_approved_and_met(in_place):
    (run_id,) = stored("SELECT stream FROM events WHERE type = 'run.tests_proposed'")
    assert succeed("answer", run_id, "yes")["winner"] == "tester"
    assert "test_steps.py" in succeed("diff", run_id)["diff"]


def test_its_mined_tasks_run(in_place):
    batch = succeed("batch", ".tiltyard/tasks.jsonl", "--worker=fixer", "--yes")
    assert batch["decisions"] == {"admit": 1}
