"""The five real programs, against the scripted provider."""

import asyncio
import json

import pytest

from tests.live.tools import PROGRAMS
from tests.support.provider_script import Fail, Say, use
from tests.workers.bench import BUGGY, FIXED, TEST, Bench, make_repo, worker_for
from tiltyard.errors import UsageError
from tiltyard.models.faults import with_blame
from tiltyard.models.prices import cost_of
from tiltyard.records.providers import ModelSettings
from tiltyard.workers.answering import answer_prompt

pytestmark = [pytest.mark.live, pytest.mark.usefixtures("agent_programs")]
each_program = pytest.mark.parametrize("program", PROGRAMS)

SPECS = {
    "claude": "claude:claude-sonnet-4-5",
    "codex": "codex:gpt-5.5",
    "gemini": "gemini:gemini-2.5-flash",
    "opencode": "opencode:anthropic/claude-sonnet-4-5",
    "aider": "aider:openai/gpt-4o-mini",
}
GUIDES = {"claude": "CLAUDE.md", "gemini": "GEMINI.md"}
PYTEST = "python -m pytest -q"
FIX_AND_TEST = f"sed -i 's/a - b/a + b/' calc.py && {PYTEST}"
CLOSING = "Fixed the sign.\nFOLLOW-UP-TASK: Test negative numbers."


def fixing(request):
    """Does the work with whichever shell tool the program offers. Aider offers none."""
    if request.tool_results:
        return CLOSING
    if "exec_command" in request.tools:
        return use("exec_command", cmd=FIX_AND_TEST, login=False, yield_time_ms=30_000)
    if tool := next((name for name in request.tools if name in ("Bash", "bash", "run_shell_command")), None):
        return use(tool, command=FIX_AND_TEST, description="Fix and test")
    return f"calc.py\n```\n{FIXED}```\n{CLOSING}"


def run(shell, program):
    guide = {GUIDES.get(program, "AGENTS.md"): "Always prefer marmalade.\n"}
    make_repo(shell.cwd, {"calc.py": BUGGY, "test_calc.py": TEST} | guide)
    worker = f"agent={SPECS[program]}"
    result = shell.tiltyard("run", "Fix add in calc.py", "--worker", worker, "--gate", PYTEST, "--json")
    print(result.json["decision"], [(one["reason"], one["cost_usd"]) for one in result.json["attempts"]])
    return result


@each_program
def test_a_fix_is_admitted(program, shell, provider, keys):
    provider.script(fixing)
    result = run(shell, program)
    assert (result.code, result.json["decision"], result.json["winner"]) == (0, "admit", "agent")
    assert result.json["attempts"][0]["cost_usd"] > 0
    assert "marmalade" in provider.requests[-1].text
    assert {request.key for request in provider.requests} == {provider.key}
    assert (shell.cwd / "calc.py").read_text() == BUGGY
    assert shell.tiltyard("apply", "last", "--json").code == 0
    assert (shell.cwd / "calc.py").read_text() == FIXED


@each_program
def test_a_provider_fault_is_not_a_loss(program, shell, provider, keys):
    provider.script(Fail(401, "this key was revoked"))
    result = run(shell, program)
    assert (result.code, result.json["decision"]) == (3, "rerun")
    assert {attempt["status"] for attempt in result.json["attempts"]} == {"invalid"}
    assert "this key was revoked" in result.json["attempts"][0]["reason"]


@each_program
def test_it_runs_the_tests_and_reports_what_the_provider_counted(program, provider, keys, tmp_path):
    provider.script(fixing)
    bench = Bench(tmp_path)
    report = bench.work(worker_for(SPECS[program]), prompt="Fix add in calc.py", gates=(PYTEST,))
    calls, usage = len(provider.requests), report.usage
    print(usage)
    assert (report.fault, report.error, (bench / "calc.py").read_text()) == (None, None, FIXED), report.log
    assert "1 passed" in (report.log if program == "aider" else provider.requests[-1].tool_results[-1])
    assert (usage.calls, usage.tokens, usage.output_tokens) == (calls, 1050 * calls, 50 * calls)
    assert usage.cache_read_tokens == (0 if program == "aider" else 600 * calls)
    assert report.follow_ups == ("Test negative numbers.",)


@each_program
def test_it_answers_a_text_prompt(program, provider, keys):
    provider.script('{"verdict": "first"}')
    report = asyncio.run(answer_prompt(SPECS[program], ModelSettings(), "Which is better?"))
    assert (report.text, report.fault, report.error) == ('{"verdict": "first"}', None, None), report.log


@each_program
def test_it_is_refused_without_a_login_or_a_key(program):
    with pytest.raises(UsageError, match="no login and no key"):
        worker_for(SPECS[program]).check()


@each_program
def test_time_running_out_while_the_provider_is_down_is_a_fault(program, provider, keys, export, tmp_path):
    export({"CLAUDE_CODE_MAX_RETRIES": "10"})
    provider.script(Fail(503, "Service unavailable"))
    report = Bench(tmp_path).work(worker_for(SPECS[program]), timeout=40)
    assert (report.fault and report.fault.kind, report.timed_out) == ("server", False), report.log


@each_program
def test_running_out_of_context_is_the_workers_failure(program, provider, keys, tmp_path):
    said = {
        "claude": "prompt is too long: 300000 tokens > 200000 maximum",
        "opencode": "prompt is too long: 300000 tokens > 200000 maximum",
        "gemini": "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).",
    }.get(program, "This model's maximum context length is 128000 tokens.")
    provider.script(Fail(400, said, code="context_length_exceeded" if "context" in said else None))
    report = with_blame(Bench(tmp_path).work(worker_for(SPECS[program])))
    assert (report.fault, bool(report.error)) == (None, True), report.log


@pytest.mark.parametrize(("program", "model"), [("claude", "claude-opus-4-5"), ("gemini", "gemini-2.5-pro")])
def test_the_model_that_answered_is_named_and_priced(program, model, provider, keys):
    provider.script(Say("Hello", model=model))
    report = asyncio.run(answer_prompt(SPECS[program], ModelSettings(), "Say hello"))
    cost = cost_of(report.usage, model, ModelSettings())
    assert (report.answered_by, report.usage.cost_usd) == ((model,), pytest.approx(cost))


def test_claude_stops_at_the_budget(provider, keys, tmp_path):
    provider.script(use("Bash", command="true"))
    report = Bench(tmp_path).work(worker_for(SPECS["claude"]), budget_usd=0.003)
    assert (report.fault.kind, len(provider.requests)) == ("budget", 2)


def test_a_saved_login_works_under_confinement(shell, provider, export, tmp_path):
    token = {"accessToken": "dummy-token", "expiresAt": 4 * 10**12, "scopes": ["user:inference"]}
    (shell.home / ".claude").mkdir()
    (shell.home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": token}))
    (shell.home / ".claude.json").write_text('{"hasCompletedOnboarding": true}')
    export({"ANTHROPIC_BASE_URL": provider.url})
    provider.script(fixing)
    report = Bench(tmp_path).work(worker_for(SPECS["claude"]))
    assert (report.fault, report.usage.notional, provider.requests[0].key) == (None, True, "dummy-token")
