"""A ledger that any released version wrote opens, whole, in this one."""

import importlib
import pkgutil
import shutil
from pathlib import Path

import pytest

import tiltyard
from tiltyard.ledger import schema
from tiltyard.ledger.integrity import verify_ledger
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Entry

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("*.sqlite"))
PACKAGES_WITH_ENTRIES = ("records", "routing", "runs", "suites", "optimize", "release")


def entry_types():
    for name in PACKAGES_WITH_ENTRIES:
        for module in pkgutil.walk_packages([f"{tiltyard.__path__[0]}/{name}"], f"tiltyard.{name}."):
            importlib.import_module(module.name)
    return {each.entry_type: each for each in Entry.__subclasses__()}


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
