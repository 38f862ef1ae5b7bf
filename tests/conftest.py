import gc
import os

import pytest
from hypothesis import settings

from tests.support.postgres import Postgres
from tests.support.processes import let_children_hear_signals
from tests.support.repos import Repo
from tests.support.shell import Shell

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure():
    let_children_hear_signals()


def pytest_collection_finish():
    """Otherwise the collector looks through all the imported modules thousands of times."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def shell(request, tmp_path_factory, monkeypatch):
    """Give the test, and all that it starts, a HOME, PATH and environment of its own."""
    shell = Shell(tmp_path_factory.mktemp("user"), may_fork=True)
    for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)
    for name, value in shell.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(shell.cwd)
    return shell


@pytest.fixture
def repo(shell):
    """The working folder, as a repository with one bug and one failing test."""
    return Repo(shell.cwd)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def ledger_url(request, shell):
    if request.param == "sqlite":
        return str(shell.home / "ledger.sqlite")
    return request.getfixturevalue("postgres").new_database()
