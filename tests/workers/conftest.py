import pytest

from tests.support.provider import ScriptedProvider
from tests.workers.bench import AGENT_SPECS, Bench, worker_for, write


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr("tiltyard.models.calls.FIRST_BACKOFF_SECONDS", 0)
    with ScriptedProvider() as provider:
        yield provider


@pytest.fixture
def bench(shell, tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def install(shell):
    """Put a shell script on PATH in the place of an agent program. Returns a worker that runs it."""

    def install(program, script):
        write(shell.bin / program, f"#!/bin/sh\n{script}\n").chmod(0o755)
        return worker_for(AGENT_SPECS[program])

    return install
