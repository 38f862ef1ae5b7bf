import pytest

from tests.support.provider import ScriptedProvider


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr("tiltyard.models.calls.FIRST_BACKOFF_SECONDS", 0)
    with ScriptedProvider() as provider:
        yield provider
