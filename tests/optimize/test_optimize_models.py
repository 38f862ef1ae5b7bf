import pytest

from tests.support.provider import ScriptedProvider
from tests.support.provider_script import Fail, use
from tests.support.speed import optimize
from tiltyard.routing.lessons import Taught


@pytest.fixture
def provider(monkeypatch):
    with ScriptedProvider() as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        yield provider


def test_a_model_plans_and_claims_and_a_later_outage_is_not_held_against_it(repo, provider):
    provider.script(
        use("read", path="parse.sh"),
        "IDEA: Parse less",
        use("edit", path="parse.sh", old="", new="parse=20\n"),
        "Parsed less.\nCLAIMED-GAIN: 75%",
        Fail(401, "bad key"),
    )
    run, summary = optimize(
        repo, {}, run={"workers": {"model": "api:openai:gpt-4o"}, "concurrency": 1}, rounds=3
    )

    first, second = summary.rounds
    assert (first.attempts[0].idea, first.attempts[0].claimed_gain) == ("Parse less", 0.75)
    assert [each.status for each in second.attempts] == ["invalid", "invalid"]
    assert (summary.decision, summary.arms[0].stop) == ("admit", "no_evidence")
    assert summary.arms[0].tokens > 0
    lessons = [each for taught in run.entries(Taught) for each in taught.lessons if each.topic == "outcome"]
    assert [each.accepted for each in lessons] == [True]
