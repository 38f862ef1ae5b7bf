import asyncio

import pytest

import tiltyard
from tests.support.provider import ScriptedProvider
from tests.support.provider_script import Fail, Say, use
from tests.support.repos import BUGGY, FIX, QUICK_GATE, WRONG, reporting, statuses
from tiltyard.errors import UsageError
from tiltyard.records.workers import WorkerSpec
from tiltyard.runs import replies
from tiltyard.runs.loop import drive_task


def test_a_crash_or_a_timeout_costs_only_that_attempt(repo):
    run = repo.run("echo out of memory >&2; kill -SEGV $$", f"{FIX}; sleep 60", FIX, "kill -9 $$", timeout=2)
    assert (statuses(run), run.winner) == (["failed", "failed", "passed", "invalid"], "w3")
    assert "out of memory" in run.attempts[0].reason
    assert "time limit" in run.attempts[1].reason


def test_the_winner_does_not_depend_on_the_order_of_the_workers(repo):
    workers = {"wordy": f"cmd:{FIX}; echo '# note' >> calc.py", "brief": f"cmd:{FIX}", "twin": f"cmd:{FIX}"}
    winners = {
        tiltyard.run("Fix add", workers=dict(order), gates=QUICK_GATE, tournament=True).winner
        for order in (workers.items(), reversed(workers.items()))
    }
    assert len(winners) == 1
    assert winners < {"brief", "twin"}


def test_the_next_worker_is_told_why_the_last_one_failed(repo):
    gate = f"{QUICK_GATE} || {{ grep 'a . b' calc.py; false; }}"
    learner = f"if grep -q 'return a \\* b'; then {FIX}; else {WRONG}; fi"
    run = repo.run(learner, f"{learner} ", f"{learner}  ", gates=[gate], tournament=False)
    assert statuses(run) == ["failed", "failed", "passed"]


def test_a_question_stops_the_run_and_its_answer_carries_it_on(repo):
    asker = f"if grep -q 'use a plus'; then {FIX}; else {reporting(question='Which sign?')}; fi"
    run = repo.run(asker, tournament=False)
    assert (statuses(run), run.decision, run.ruling.question) == (["asked"], "ask", "Which sign?")
    run = repo.step(run, replies.answer, "use a plus")
    assert (statuses(run), run.decision) == (["asked", "passed"], "admit")
    with pytest.raises(UsageError, match="no open question"):
        repo.step(run, replies.answer, "again")


def test_a_question_that_the_winner_did_not_wait_for_is_shown_with_the_decision(repo):
    run = repo.run(reporting(question="Which sign?"), FIX)
    (warning,) = run.ruling.warnings
    assert (run.decision, 'w1 asked "Which sign?"' in warning, "revise" in warning) == ("admit", True, True)


def test_a_revision_builds_on_the_winner(repo):
    run = repo.run(f"if grep -q docstring; then echo '# Sums.' >> calc.py; else {FIX}; fi")
    run = repo.step(run, replies.revise, "Add a docstring")
    repo.apply(run)
    assert run.winner_attempt_id == "a2"
    assert "a + b" in repo.read("calc.py")
    assert repo.read("calc.py").endswith("# Sums.\n")


def test_the_budget_stops_new_spending_reports_the_overshoot_and_can_be_raised(repo):
    paid = reporting(cost_usd=1.0)
    run = repo.run(f"{WRONG}; {paid}", f"{FIX}; {paid}", budget=0.75, concurrency=1)
    assert (statuses(run), run.decision, run.exit_code) == (["failed"], "ask", 4)
    assert any("overshot the budget of $0.75 by $0.25" in warning for warning in run.ruling.warnings)
    run = repo.step(run, drive_task, budget=5)
    assert (statuses(run), run.usage.cost_usd) == (["failed", "passed"], 2.0)


def test_a_person_can_approve_work_under_a_weak_gate(repo):
    run = repo.run(FIX, gates=["true"])
    assert (run.decision, run.winner) == ("ask", None)
    assert repo.step(run, replies.answer, "yes").winner == "w1"


def test_a_text_task_needs_no_repository_and_its_gates_read_the_answer(shell):
    workers = {"right": "cmd:echo 42", "wrong": "cmd:echo 41", "mute": "cmd:true"}
    run = asyncio.run(
        tiltyard.arun("6 x 7?", text=True, workers=workers, gates=["grep -q 42"], tournament=True)
    )
    assert (statuses(run), run.winner) == (["passed", "failed", "failed"], "right")


def test_a_model_that_the_budget_stops_half_way_has_not_lost_and_can_go_on(repo, monkeypatch):
    edit = use("edit", path="calc.py", old="a - b", new="a + b")
    with ScriptedProvider(use("read", path="calc.py"), edit, Say("Done.")) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        workers = {"model": "api:openai:gpt-4o"}
        run = tiltyard.run("Fix add", repo=repo.path, workers=workers, gates=[QUICK_GATE], budget=1e-6)
        assert (statuses(run), run.ruling.needs) == (["invalid"], "budget")
        assert repo.step(run, drive_task, budget=5).decision == "admit"


def test_a_model_without_tools_is_not_shown_the_settings_that_it_may_not_touch(repo, monkeypatch):
    repo.commit({"tiltyard.toml": "# Private remark.\n"})
    with ScriptedProvider(f"calc.py\n```\n{BUGGY.replace('a - b', 'a + b')}```") as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        worker = WorkerSpec(name="small", spec="api:openai:gpt-4o-mini", edit_format="whole")
        assert tiltyard.run("Fix add", workers=[worker], gates=[QUICK_GATE]).decision == "admit"
    assert "Private remark" not in provider.requests[0].text


def test_running_out_of_context_is_the_workers_own_failure(repo, monkeypatch):
    with ScriptedProvider(use("read", path="calc.py"), Fail(400, "Prompt is too long")) as provider:
        monkeypatch.setenv("OLLAMA_BASE_URL", provider.url)
        (attempt,) = tiltyard.run("Fix add", workers={"w": "api:ollama:qwen3"}, gates=[QUICK_GATE]).attempts
    assert (attempt.status, attempt.fault) == ("failed", None)
    assert "Prompt is too long" in attempt.reason
