import pytest

from tiltyard.records.providers import ModelSettings, Price
from tiltyard.records.workers import WorkerSpec
from tiltyard.workers.detect import list_price, propose_judge, propose_workers


@pytest.fixture
def machine(shell, monkeypatch):
    def having(*things):
        for name in things:
            if name.isupper():
                monkeypatch.setenv(name, "dummy")
            else:
                (shell.bin / name).write_text(f"#!/bin/sh\ntouch {shell.home}/ran\n")
                (shell.bin / name).chmod(0o755)
        return propose_workers()

    yield having
    assert not (shell.home / "ran").exists()


def price(spec, models=None):
    return list_price(WorkerSpec(name="w", spec=spec), models or ModelSettings())


def test_a_bare_machine_gets_no_proposal(machine):
    assert (machine(), propose_judge([])) == ([], None)


@pytest.mark.parametrize(
    "found",
    [
        "claude",
        "codex",
        "gemini",
        "ANTHROPIC_API_KEY",
        "OPENAI_API_KEY",
        "GEMINI_API_KEY",
        "OPENROUTER_API_KEY",
    ],
)
def test_one_vendor_gives_three_workers_of_rising_price(found, machine):
    workers = machine(found)
    assert [worker.name for worker in workers] == ["cheap", "middle", "strong"]
    cheap, middle, strong = (price(worker.spec) for worker in workers)
    assert 0 < cheap < middle < strong


def test_every_program_that_can_sign_in_gets_a_place(machine):
    workers = machine("claude", "codex", "gemini", "aider", "ANTHROPIC_API_KEY", "OPENAI_API_KEY")
    assert [worker.scheme for worker in workers] == ["claude", "codex", "claude", "aider"]


def test_the_judge_is_of_another_family_where_there_is_one(machine):
    assert "claude" in propose_judge(machine("claude", "ANTHROPIC_API_KEY"))
    assert propose_judge(machine("GEMINI_API_KEY")).startswith("api:google:")


def test_a_price_is_known_only_where_the_model_is():
    assert [price(spec) for spec in ("cmd:fix", "api:vllm:mine", "aider", "local:a/b")] == [
        None,
        None,
        None,
        0,
    ]
    assert price("api:vllm:mine", ModelSettings(prices={"mine": Price(input=1, output=1)})) > 0
    assert price("opencode:anthropic/claude-sonnet-4-5") > price("aider:anthropic/claude-sonnet-4-5")
