import pytest

from tests.support.provider import ScriptedProvider
from tests.workers.bench import Bench


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr("tiltyard.models.calls.FIRST_BACKOFF_SECONDS", 0)
    with ScriptedProvider() as provider:
        yield provider


@pytest.fixture
def bench(shell, tmp_path):
    return Bench(tmp_path)
