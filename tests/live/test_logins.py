"""The real programs with a subscription, against a server that accepts each refresh token once."""

import json
import subprocess

import pytest

from tests.live.login_server import LoginServer
from tests.live.test_agent_programs import PYTEST, SPECS, fixing
from tests.support import needs
from tests.support.processes import wait_until
from tests.workers.bench import FIXED, Bench, make_repo, worker_for
from tiltyard.records.contract import SandboxSettings
from tiltyard.workspace.sandbox import Sandbox

pytestmark = [pytest.mark.live, pytest.mark.usefixtures("agent_programs")]
each_program = pytest.mark.parametrize("program", ["claude", "codex", "opencode"])
confined_or_not = pytest.mark.parametrize("confined", [True, False], ids=["confined", "unconfined"])

OWN_SESSIONS = {
    "claude": ["claude", "--print", "Hello"],
    "codex": ["codex", "exec", "--skip-git-repo-check", "Hello"],
    "opencode": ["opencode", "run", "--title", "Mine", "--model", "openai/gpt-5.5", "Hello"],
}
WORKERS = SPECS | {"opencode": "opencode:openai/gpt-5.5"}


@pytest.fixture
def server(export, tmp_path_factory):
    with LoginServer(tmp_path_factory.mktemp("certificates")) as server:
        export(server.env | {"OPENCODE_DISABLE_MODELS_FETCH": "1"})
        server.script(lambda request: fixing(request) if "calc.py" in request.text else "Hello to you")
        yield server


def own_session(shell, program):
    done = subprocess.run(OWN_SESSIONS[program], cwd=shell.home, input="", capture_output=True, text=True)
    assert "Hello to you" in done.stdout, done.stderr


def work(program, confined, folder):
    bench = Bench(folder)
    sandbox = Sandbox.if_available(confined)
    report = bench.work(worker_for(WORKERS[program]), prompt="Fix add in calc.py", sandbox=sandbox)
    assert (report.fault, (bench / "calc.py").read_text()) == (None, FIXED), report.log
    assert report.usage.notional
    return report


def start_race(shell, folder, program, *flags):
    workers = [f"--worker={name}={WORKERS[program]}" for name in ("one", "two")]
    task = ("run", "Fix add in calc.py", "--gate", PYTEST, "--tournament", "--json")
    return shell.start(*task, *workers, *flags, cwd=make_repo(folder))


@each_program
def test_races_in_two_processes_renew_an_expired_login_once(program, shell, server, tmp_path):
    server.sign_in(program, shell.home, seconds=-60)
    server.renewal_seconds = 4
    judge = f"--judge={WORKERS[program]}"
    races = [
        start_race(shell, tmp_path / "confined", program, judge),
        start_race(shell, tmp_path / "unconfined", program, judge, "--no-sandbox"),
    ]
    runs = [json.loads(race.communicate()[0]) for race in races]
    assert [attempt["status"] for run in runs for attempt in run["attempts"]] == ["passed"] * 4, runs
    own_session(shell, program)
    assert server.redeemed == ["refresh-1"]


@each_program
def test_judges_renew_an_expired_login_once(program, shell, server):
    server.sign_in(program, shell.home, seconds=-60)
    server.renewal_seconds = 4
    server.script('{"score_a": 15, "score_b": 15}')
    for name in "abc":
        (shell.cwd / name).write_text(f"Answer {name}")
    limits = ("--max-judge-calls", "3", "--judge-concurrency", "3")
    ranked = shell.tiltyard(
        "rank", "--task", "Say it", *"abc", "--judge", WORKERS[program], *limits, "--json"
    )
    assert ranked.json["calls"] > 1
    assert (server.redeemed, len(server.requests) >= ranked.json["calls"]) == (["refresh-1"], True)


@confined_or_not
@each_program
def test_an_attempt_outlasts_its_access_token(program, confined, shell, server, tmp_path):
    early = {"claude": 240, "codex": 120, "opencode": 0}[program]
    saved = server.sign_in(program, shell.home, seconds=3600)

    def slowly(request):
        if "calc.py" not in request.text:
            return "OK"
        if not server.redeemed:
            server.sign_in(program, shell.home, seconds=early + 1)
        wait_until(lambda: "refresh-2" in saved.read_text(), 200)
        return fixing(request)

    server.script(slowly)
    work(program, confined, tmp_path)
    assert server.redeemed == ["refresh-1"]


@confined_or_not
@pytest.mark.parametrize("program", ["claude", "codex"])
def test_an_attempt_follows_a_renewal_by_the_users_own_session(program, confined, shell, server, tmp_path):
    server.sign_in(program, shell.home, seconds=3600)

    def beside_a_session(request):
        if "calc.py" not in request.text:
            return "Hello to you"
        if not server.redeemed:
            # Near enough to its end for the program to renew it, and not for Tiltyard to.
            server.sign_in(program, shell.home, seconds=299)
            own_session(shell, program)
        return fixing(request)

    server.script(beside_a_session)
    report = work(program, confined, tmp_path)
    assert (server.redeemed, report.warnings) == (["refresh-1"], ())


@each_program
def test_a_program_reaches_its_provider_where_no_host_is_listed(program, shell, server, tmp_path):
    (shell.bin / "node").unlink()
    needs.sandbox_runtime(shell)
    server.sign_in(program, shell.home, seconds=-60)
    bench, sandbox = Bench(tmp_path), Sandbox.of(SandboxSettings(hosts=()))
    report = bench.work(worker_for(WORKERS[program]), prompt="Fix add in calc.py", sandbox=sandbox)
    assert (report.fault, (bench / "calc.py").read_text()) == (None, FIXED), report.log
    assert server.redeemed == ["refresh-1"]


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_killing_tiltyard_during_a_renewal_loses_nothing(program, shell, server, tmp_path):
    server.sign_in(program, shell.home, seconds=-60)
    server.renewal_seconds = 8
    with start_race(shell, tmp_path / "killed", program) as race:
        wait_until(lambda: server.redeemed, 200)
        race.kill()
    work(program, True, tmp_path)
    assert server.redeemed == ["refresh-1"]


@each_program
def test_a_login_that_was_withdrawn_is_a_fault_that_says_what_to_do(program, shell, server, tmp_path):
    server.sign_in(program, shell.home, seconds=-60)
    server.refresh_token = "another"
    report = Bench(tmp_path).work(worker_for(WORKERS[program]))
    print(report.fault)
    assert (report.fault.kind, server.requests, {*server.redeemed}) == ("auth", [], {"refresh-1"})
    assert "login" in report.fault.message
