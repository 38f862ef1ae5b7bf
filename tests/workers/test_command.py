import pytest

from tests.support import needs
from tests.support.repos import FIX, QUICK_GATE, statuses
from tests.workers.bench import worker_for
from tiltyard.errors import UsageError
from tiltyard.workers.command import script_of


def test_it_reads_the_prompt_and_reports_through_the_result_file(bench):
    result = '{"cost_usd": 0.5, "usage": {"calls": 2}, "question": "Why?", "follow_ups": ["More"]}'
    report = bench.work(worker_for(f"cmd:cat; echo '{result}' > $TILTYARD_RESULT"))
    assert (report.text, report.question, report.follow_ups) == ("Fix the failing test.", "Why?", ("More",))
    assert (report.usage.cost_usd, report.usage.calls) == (0.5, 2)


@pytest.mark.parametrize("content", ["oops", "[]", '{"cost_usd": -1}', '{"cost_usd": NaN}'])
def test_a_bad_result_file_is_a_warning_and_an_unknown_cost(content, bench):
    report = bench.work(worker_for(f"cmd:echo '{content}' > $TILTYARD_RESULT"))
    assert (len(report.warnings), report.usage.cost_usd, report.error) == (1, None, None)


def test_a_crash_is_reported(bench):
    assert bench.work(worker_for("cmd:echo broken >&2; exit 3")).error == "exited with code 3: broken"


@pytest.mark.parametrize(
    ("spec", "code"), [("cmd:absent --fix", "missing_program"), ("hal", "unknown_worker")]
)
def test_what_cannot_run_is_refused(spec, code):
    with pytest.raises(UsageError) as refusal:
        worker_for(spec).check()
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("python agent.py good", "agent.py"),
        ("MODE=1 uv run python3 -u tools/agent.py", "tools/agent.py"),
        ("./fix --all", "./fix"),
        ("python3 .agents/w.py right", ".agents/w.py"),
        ("python -m agent calc.py", None),
        ("touch calc.py", None),
        ("sh /opt/fix.sh", None),
        ("cd tools && sh fix.sh", "tools/fix.sh"),
        ("deno run --allow-all agent.ts", "agent.ts"),
        ("php fix.php", "fix.php"),
        ("cd /opt && sh fix.sh", None),
    ],
)
def test_only_the_file_that_a_command_starts_by_running_is_its_script(command, script):
    assert script_of(command) == script


def test_an_ignored_script_runs_and_is_no_part_of_the_patch(repo):
    repo.commit({".gitignore": "fix.sh\n"})
    repo.write({"fix.sh": f"{FIX}; rm .gitignore\n"})
    (attempt,) = repo.run("sh fix.sh").attempts
    assert attempt.status == "passed"
    assert [file.path for file in attempt.findings.files] == [".gitignore", "calc.py"]


def test_a_lent_script_is_not_blamed_for_the_file_beside_it_that_was_not_lent(repo):
    repo.commit({".gitignore": "tools/\n"})
    repo.write({"tools/one.py": "import helper", "tools/two.py": "import absent", "tools/helper.py": ""})
    attempts = {each.worker: each for each in repo.run("python tools/one.py", "python tools/two.py").attempts}
    assert (attempts["w1"].status, attempts["w2"].status) == ("invalid", "failed")
    assert "needs tools/helper.py" in attempts["w1"].reason


@pytest.mark.parametrize(
    ("command", "lacking"),
    [
        ("python -m agent", "agent.py"),
        ("python -m tools.agent", "tools"),
        ("true && env A=1 sh ./tools/fix", "./tools/fix"),
        ("cat tools/prompt.txt", "tools/prompt.txt"),
    ],
)
def test_a_worker_is_not_blamed_for_any_file_of_its_command_that_the_checkout_lacks(repo, command, lacking):
    repo.commit({".gitignore": "tools/\nagent.py\n"})
    repo.write(dict.fromkeys(("agent.py", "tools/agent.py", "tools/fix", "tools/prompt.txt"), ""))
    attempt = repo.run(command).attempts[0]
    assert (attempt.status, f"names {lacking}," in attempt.reason) == ("invalid", True)


def test_a_worker_is_not_blamed_for_a_script_that_is_nowhere(repo):
    run = repo.run("python absent.py")
    assert (set(statuses(run)), "its script absent.py" in run.attempts[0].reason) == ({"invalid"}, True)


def test_a_worker_is_not_blamed_for_a_file_that_the_sandbox_left_out(repo, tmp_path):
    needs.sandbox()
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/real").write_text("There.")
    targets = {
        "left": tmp_path / "notes/real",
        "absent": tmp_path / "notes/none",
        "own": repo.path / "calc.py",
    }
    repo.commit({f"{name}.sh": f"cat {path}\n" for name, path in targets.items()})
    repo.commit({"other.sh": f"echo 'syntax error near {targets['left']}' >&2; exit 1\n"})
    attempts = repo.run(*(f"sh {name}.sh" for name in (*targets, "other"))).attempts
    assert {each.worker: each.status for each in attempts} == {
        "w1": "invalid",
        "w2": "failed",
        "w3": "failed",
        "w4": "failed",
    }
    assert f"kept it from {targets['left']}" in next(each.reason for each in attempts if each.worker == "w1")


def test_a_worker_may_run_a_program_of_the_projects_own_environment(repo, shell):
    repo.commit({".gitignore": ".venv/\n"})
    repo.write({".venv/pyvenv.cfg": "", ".venv/bin/fixer": f"#!/bin/sh\n{FIX}\n"})
    (repo.path / ".venv/bin/fixer").chmod(0o755)
    result = shell.tiltyard("run", "Fix add", "--gate", QUICK_GATE, "--worker=w=cmd:fixer", "--json")
    assert result.json["decision"] == "admit"


def test_a_script_that_is_not_executable_is_refused_by_doctor_and_before_a_run(repo, shell):
    repo.commit({"fix.sh": FIX, "tiltyard.toml": 'workers.w = "cmd:./fix.sh"\n'})
    for command in (("doctor",), ("run", "Fix add", "--gate", QUICK_GATE)):
        result = shell.tiltyard(*command, "--trust")
        assert "chmod +x ./fix.sh" in " ".join((result.stdout + result.stderr).split())
