import pytest

from tests.gateway.serving import TOKEN, configure
from tests.support.provider import ScriptedProvider
from tiltyard.config.project import Project
from tiltyard.ledger.store import Ledger


@pytest.fixture
def provider(monkeypatch):
    """The upstream of both sides. Until it is scripted anew, it says which model was asked."""
    with ScriptedProvider(lambda request: f"I am {request.model}") as provider:
        configure(f"{provider.url}/v1")
        monkeypatch.setenv("UP_KEY", provider.key)
        monkeypatch.setenv("TILTYARD_GATEWAY_TOKEN", TOKEN)
        yield provider


@pytest.fixture
def ledger():
    with Ledger.of(Project.find()) as ledger:
        yield ledger
