"""`acp:` workers, with a scripted agent. tests/live drives real ones."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.processes import is_sleeping, unique_seconds, wait_until
from tests.support.repos import QUICK_GATE
from tests.workers.bench import FIXED, GATE, make_repo, worker_for, write
from tiltyard.errors import UsageError
from tiltyard.models.families import may_be_one_model
from tiltyard.models.faults import with_blame
from tiltyard.workspace.sandbox import Sandbox

FIX = ("run", "sed -i 's/a - b/a + b/' calc.py")
AGENT = Path(__file__).with_name("acp_agent.py")


@pytest.fixture
def spec(tmp_path):
    def spec(*steps, **script):
        return f"acp:{sys.executable} {AGENT} {write(tmp_path / 'script.json', {'steps': steps, **script})}"

    return spec


def tool(update="tool_call", **fields):
    return "tell", {"sessionUpdate": update, "toolCallId": "1", **fields}


def costing(amount, currency="USD", **more):
    return "tell", {"sessionUpdate": "usage_update", "cost": {"amount": amount, "currency": currency}, **more}


def failing(code, message):
    return {"error": {"code": code, "message": message}}


def test_an_agent_that_git_ignores_is_lent_to_the_checkout(spec, repo, shell):
    repo.commit({".gitignore": "agent.sh\n"})
    agent = spec(FIX, ("say", "Done.")).removeprefix("acp:")
    repo.write({"agent.sh": 'exec "$@"\n'})
    worker = f"any=acp:sh agent.sh {agent}"
    result = shell.tiltyard("run", "Fix add", "--worker", worker, "--gate", QUICK_GATE, "--json")
    assert result.json["decision"] == "admit"


def test_a_run_admits_its_fix_and_warns_that_the_budget_may_count_nothing(spec, shell):
    make_repo(shell.cwd)
    worker = f"any={spec(FIX, ('say', 'Done.'))}"
    result = shell.tiltyard("run", "Fix add", "--worker", worker, "--gate", GATE, "--budget", "1", "--json")
    assert (result.json["decision"], result.json["attempts"][0]["cost_usd"]) == ("admit", None)
    assert "will count nothing for any" in result.stderr + result.stdout


def test_steps_text_cost_and_remarks_are_read(spec, bench):
    steps = [
        ("say", "I will look."),
        tool(kind="edit", title="Edit", status="pending"),
        tool("tool_call_update", locations=[{"path": "$CWD/calc.py"}], status="in_progress"),
        FIX,
        tool("tool_call_update", title="Edited", status="completed"),
        ("tell", {"sessionUpdate": "of_a_later_version"}),
        costing(0.25, cumulativeUsage={"inputTokens": 100, "cachedReadTokens": 60, "outputTokens": 5}),
        *(("say", piece) for piece in ("Half done.\nASK-", "USER: Round up?")),
    ]
    assignment = bench.assignment()
    report = asyncio.run(worker_for(spec(*steps)).work(assignment))
    assert (report.text, report.question, (bench / "calc.py").read_text()) == (
        "Half done.",
        "Round up?",
        FIXED,
    )
    assert report.log.split("\n")[1:4] == ["I will look.", "→ editing calc.py", "Half done."]
    assert assignment.progress.step == "thinking, after editing calc.py"
    assert (report.usage.cost_usd, report.usage.input_tokens, report.usage.tokens) == (0.25, 40, 105)
    assert assignment.progress.usage() == report.usage


@pytest.mark.parametrize("cost", [costing(0), costing(3, "EUR"), costing("much")])
def test_a_cost_that_is_not_in_dollars_is_unknown(cost, spec, bench):
    assert bench.work(worker_for(spec(cost, ("say", "ok")))).usage.cost_usd is None


def test_a_prompt_longer_than_a_pipe_arrives_whole(spec, bench):
    prompt = "é\n" * 100_000 + "end"
    assert bench.work(worker_for(spec(("echo", None))), prompt=prompt, verbatim=True).text == prompt


@pytest.mark.parametrize(
    ("product", "kinds", "chosen"),
    [
        ("patch", ["allow_always", "reject_once", "allow_once"], "allow_once"),
        ("text", ["allow_once", "reject_always", "reject_once"], "reject_once"),
        ("text", ["allow_once"], None),
    ],
)
def test_permission_is_given_only_for_a_patch(product, kinds, chosen, spec, bench):
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    asking = "ask", ("session/request_permission", {"toolCall": {"toolCallId": "1"}, "options": options})
    outcome = json.loads(bench.work(worker_for(spec(asking)), product=product).text)["outcome"]
    assert (outcome["outcome"], outcome.get("optionId")) == ("selected" if chosen else "cancelled", chosen)


def test_tiltyard_touches_no_file_and_runs_nothing_for_it(spec, bench, tmp_path):
    target = str(tmp_path / "made")
    steps = [
        ("ask", ("fs/read_text_file", {"path": str(bench / "calc.py")})),
        ("ask", ("fs/write_text_file", {"path": target, "content": "x"})),
        ("ask", ("terminal/create", {"command": "touch", "args": [target]})),
    ]
    report = bench.work(worker_for(spec(*steps)))
    assert (report.text.count("-32601") >= 2, Path(target).exists()) == (True, False)


def test_it_sees_only_the_secrets_and_the_files_that_it_is_granted(spec, bench, shell, monkeypatch):
    needs.sandbox()
    for name in ("OWN", "OTHER"):
        monkeypatch.setenv(f"{name}_API_KEY", f"key-of-{name}")
        write(shell.home / name / "login", f"login-of-{name}\n")
    worker = worker_for(spec(("run", "env | grep -o 'key-of-.*'; cat ~/*/login")), env=("OWN_API_KEY",))
    sandbox = Sandbox.if_available().allowing(writable=[shell.home / "OWN"])
    assert bench.work(worker, sandbox=sandbox).text.split() == ["key-of-OWN", "login-of-OWN"]


def test_it_can_read_and_not_change_settings_that_its_command_names(spec, bench, shell):
    needs.sandbox()
    settings = write(shell.home / ".agent/settings", "mine")
    command = spec(("run", "echo theirs > $SETTINGS; cat $SETTINGS")).removeprefix("acp:")
    report = bench.work(worker_for(f"acp:SETTINGS=~/.agent/settings {command}"))
    assert (report.text, settings.read_text()) == ("mine", "mine")


def test_a_known_programs_untrusted_settings_are_set_aside(spec, bench):
    write(bench / "opencode.json", {"plugin": ["./mine.js"]})
    report = bench.work(worker_for(f"{spec(('run', 'ls'))} opencode"))
    assert ("opencode.json" in report.text, "tiltyard trust opencode.json" in report.warnings[0]) == (
        False,
        True,
    )


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ({"initialize": {"result": {"protocolVersion": 7}}}, "machine"),
        ({"session": {"result": {}}}, "machine"),
        ({"session": {"error": "not an object"}}, "machine"),
        ({"session": failing(-32603, "Internal error")}, "machine"),
        ({"session": failing(-32000, "Sign in first")}, "auth"),
        ({"steps": [("reply", failing(429, "Slow down"))]}, "rate_limit"),
        ({"steps": [("reply", failing(-32603, "You've hit your usage limit"))]}, "quota"),
        ({"steps": [("reply", failing(-32603, "Prompt is too long"))]}, None),
        ({"steps": [FIX, ("exit", 3)]}, "machine"),
        ({"reason": "end_turn"}, "machine"),
        ({"reason": "refusal"}, "request"),
        ({"reason": "max_turn_requests"}, None),
    ],
)
def test_only_its_own_limits_are_the_workers_failure(script, kind, spec, bench):
    script = dict(script)
    report = with_blame(bench.work(worker_for(spec(*script.pop("steps", ()), **script))))
    assert (report.fault and report.fault.kind, bool(report.error)) == (kind, kind is None), report


def test_a_program_that_is_missing_or_speaks_no_acp_is_a_fault(bench):
    missing = worker_for("acp:no-such-agent --acp")
    with pytest.raises(UsageError, match="`no-such-agent`, which is missing"):
        missing.check()
    assert "not found" in bench.work(missing).fault.message
    silent = bench.work(worker_for("acp:sleep 600"), timeout=0.2)
    assert (silent.fault.kind, silent.timed_out) == ("machine", False)


@pytest.mark.parametrize("is_confined", [True, False])
@pytest.mark.parametrize("ending", ["answer", "timeout", "cancel"])
def test_its_children_end_with_it(ending, is_confined, spec, bench):
    seconds = unique_seconds()
    steps = [("run", f"setsid sleep {seconds} >/dev/null & echo started")]
    worker = worker_for(spec(*steps, *([] if ending == "answer" else [("run", "sleep 600")])))
    timeout = 8 if ending == "timeout" else 240
    assignment = bench.assignment(timeout=timeout, sandbox=Sandbox.if_available(is_confined))

    async def work():
        task = asyncio.create_task(worker.work(assignment))
        if ending == "cancel":
            await asyncio.to_thread(wait_until, lambda: is_sleeping(seconds))
            task.cancel()
        await asyncio.wait([task])
        return task

    task = asyncio.run(work())
    assert task.cancelled() if ending == "cancel" else task.result().timed_out == (ending == "timeout")
    wait_until(lambda: not is_sleeping(seconds))


def test_its_children_end_when_tiltyard_is_killed(spec, shell):
    seconds = unique_seconds()
    make_repo(shell.cwd)
    worker = f"any={spec(('run', f'setsid sleep {seconds}'))}"
    with shell.start("run", "Fix add", "--worker", worker, "--gate", GATE) as run:
        wait_until(lambda: is_sleeping(seconds))
        run.kill()
    wait_until(lambda: not is_sleeping(seconds))


def test_it_may_run_on_any_model_and_so_corroborates_none():
    assert may_be_one_model("acp:opencode acp", "claude:sonnet")
