"""An attempt's status is about the patch: not about luck, a neighbour or the machine."""

import asyncio
import shutil
import socket
import subprocess
import sys

import pytest

from tests.referee.examining import baseline_of, contract_for, examine, patch_of
from tests.support import needs
from tests.support.chance import Dice, free_port
from tests.support.repos import BUGGY, FIX, PYTEST, QUICK_GATE, WRONG, Repo, statuses
from tiltyard.errors import UsageError
from tiltyard.records.base import Artifacts
from tiltyard.records.contract import Gate, Goal
from tiltyard.records.workers import WorkerReport
from tiltyard.referee.baseline import take_baseline
from tiltyard.referee.blame import why_worker_was_let_down
from tiltyard.workspace.snapshot import pack_tree, unpack_tree

UNITTEST = "python -m unittest -q"
COMMENT = "echo '# later' >> calc.py"
FIXED = BUGGY.replace("a - b", "a + b")
BASE_FAILS = "111"
"""A quick gate that fails on the base runs there three times."""


def suite(**bodies):
    methods = "".join(f"    def test_{name}(self): {body}\n" for name, body in bodies.items())
    return f"import calc, unittest\nclass T(unittest.TestCase):\n{methods}"


def with_dice(shell, dice, code=BUGGY):
    tests = suite(add="assert calc.add(2, 3) == 5", dice=f"assert {dice.is_lucky}")
    return Repo(shell.cwd, {"calc.py": code, "test_calc.py": tests})


def taught(shell):
    kinds = shell.tiltyard("policy", "--json").json["kinds"]
    return sum(kind["tasks"] for kind in kinds)


@pytest.mark.parametrize(("times_failed", "runs"), [(3, 1), (2, 3), (0, 3)])
def test_an_earlier_failure_of_the_base_stands_in_only_if_it_was_fully_repeated(repo, times_failed, runs):
    with Dice("0" * 6) as dice:
        contract = contract_for(repo, Gate(command=dice.command))
        (gate,) = baseline_of(contract).gates
        earlier = [gate.model_copy(update={"times_failed": times_failed})]
        again = asyncio.run(take_baseline(contract, Artifacts(), Goal(), earlier))
        assert (gate.times_failed, again.shows_need, dice.throws - 3) == (3, True, runs)


@pytest.mark.parametrize("plan", ["0", "00"])
@pytest.mark.parametrize("has_report", [True, False])
def test_a_failure_by_chance_on_the_base_shows_no_need(shell, plan, has_report):
    with Dice(plan) as dice:
        run = with_dice(shell, dice, FIXED).run(COMMENT, gates=[UNITTEST if has_report else dice.command])
    assert (run.weak_gate, run.decision) == (True, "ask")
    assert "by chance" in run.baseline.notes[0]


@pytest.mark.parametrize("plan", ["1110", "11100", "0110", "011000", "1110000"])
def test_a_flaky_test_does_not_veto(shell, plan):
    """In the last plan it fails with the patch as often as a broken test would, and then on the base."""
    with Dice(plan) as dice:
        findings = with_dice(shell, dice).run(FIX, gates=[UNITTEST]).attempts[0].findings
    assert (findings.status, findings.gates[0].tests.flaky) == ("passed", ("test_calc.py::T::test_dice",))


def test_a_flaky_gate_with_no_report_does_not_veto_and_a_lucky_one_does_not_admit(repo):
    with Dice(f"{BASE_FAILS}0") as dice:
        assert statuses(repo.run(FIX, gates=[f"{dice.command} && {QUICK_GATE}"])) == ["passed"]
    with Dice("000" + "01000") as dice:
        run = repo.run(COMMENT, gates=[dice.command])
    assert (statuses(run), "only now and then" in run.attempts[0].reason) == (["invalid"], True)


def test_an_own_test_that_fails_on_the_base_by_chance_proves_nothing(shell):
    repo = Repo(shell.cwd, {"calc.py": FIXED, "test_calc.py": suite(add="pass")})
    with Dice("10") as dice:
        (shell.home / "test_new.py").write_text(suite(dice=f"assert {dice.is_lucky}"))
        run = repo.run(f"{COMMENT}; cp {shell.home}/test_new.py .", gates=[UNITTEST])
    assert (run.decision, run.attempts[0].findings.proving_tests, dice.throws) == ("ask", (), 3)


def test_a_patch_that_fails_just_as_the_base_does_is_run_once(shell):
    with Dice() as dice:
        assert statuses(with_dice(shell, dice).run(COMMENT, gates=[UNITTEST])) == ["failed"]
    assert dice.throws == len(BASE_FAILS) + 1


def test_a_service_that_goes_down_is_not_the_patchs_fault(shell):
    with Dice(BASE_FAILS + "0" * 20) as dice:
        run = with_dice(shell, dice).run(FIX, gates=[UNITTEST])
    assert (statuses(run), run.decision, taught(shell)) == (["invalid"], "rerun", 0)
    assert "the base now does the same" in run.attempts[0].reason


def test_nor_is_it_under_a_gate_with_no_report_that_failed_already(repo):
    with Dice(BASE_FAILS + "0" * 20) as dice:
        gate = f"{dice.command} || {{ echo connection refused; exit 1; }}; {QUICK_GATE}"
        assert statuses(repo.run(FIX, gates=[gate])) == ["invalid"]
    assert statuses(repo.run(WRONG, gates=[f"grep return calc.py | head -1; {QUICK_GATE}"])) == ["failed"]


def test_a_gate_that_needs_tags_cannot_run_where_history_was_left_behind(repo, tmp_path):
    repo.git("tag", "v1")
    here = contract_for(repo, f"git describe --tags && {QUICK_GATE}")
    elsewhere = unpack_tree(here.base, pack_tree(here.base), tmp_path / "node")
    assert baseline_of(here).cannot_run is None
    assert "tags or history" in baseline_of(here.model_copy(update={"base": elsewhere})).cannot_run


def test_what_a_patch_breaks_every_time_is_its_fault(shell):
    repo = Repo(shell.cwd, {"calc.py": FIXED, "test_calc.py": suite(add="assert calc.add(2, 3) == 5")})
    run = repo.run("sed -i 's/a + b/a * b/' calc.py", "echo 'raise MemoryError' >> calc.py", gates=[UNITTEST])
    assert (statuses(run), taught(shell)) == (["failed", "failed"], 1)


SERVER = """\
import socket, sys, calc
with socket.create_server(("127.0.0.1", {port})) as server:
    while True:
        server.accept()[0].sendall(b"%d" % calc.add(2, 3))
"""
# It waits for any server on the port, and keeps its own up for a while, as a long suite would.
TALKS_TO_SERVER = """\
import socket, subprocess, sys, time
server = subprocess.Popen([sys.executable, "-S", "server.py"])
while (client := socket.socket()).connect_ex(("127.0.0.1", {port})):
    time.sleep(0.01)
is_right = client.recv(9) == b"5"
time.sleep(1.5 if is_right else 0.3)
server.kill()
sys.exit(not is_right)
"""


def with_server(shell):
    port = free_port()
    files = {"server.py": SERVER.format(port=port), "check.py": TALKS_TO_SERVER.format(port=port)}
    return Repo(shell.cwd, {"calc.py": BUGGY, **files}), port


def until_listening(port):
    probe = f"import socket; raise SystemExit(socket.socket().connect_ex(('127.0.0.1', {port})))"
    return f'for try in $(seq 300); do python -S -c "{probe}" && break; sleep 0.02; done'


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who listens on a port")
@pytest.mark.parametrize("confined", [True, False])
@pytest.mark.parametrize(
    "rivals_server", ["true", "(python -S server.py & sleep 3; kill $!)"], ids=["gate", "worker"]
)
def test_tests_never_talk_to_a_rivals_server(shell, confined, rivals_server):
    repo, port = with_server(shell)
    lazy = f"{until_listening(port)}; {COMMENT}"
    run = repo.run(f"{FIX}; {rivals_server}", lazy, gates=["python -S check.py"], sandbox=confined)
    assert (statuses(run), run.baseline.gates[0].ports) == (["passed", "failed"], (port,))


def test_a_port_that_another_program_holds_is_refused_before_any_worker(shell):
    needs.sandbox()
    repo, port = with_server(shell)
    gate = f"python -S -c \"import socket; socket.create_server(('127.0.0.1', {port}))\" && {QUICK_GATE}"
    with socket.create_server(("127.0.0.1", port)), pytest.raises(UsageError, match="holds a port"):
        repo.run(FIX, gates=[gate])


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, gates with the network take turns")
def test_gates_that_share_nothing_run_together_though_they_listen(repo, shell):
    """Each passes only once the other has started, and listens meanwhile on a port of the system's choice."""
    meeting = shell.home / "meeting"
    meeting.mkdir()
    wait = (
        "import os, socket, time; server = socket.create_server(('127.0.0.1', 0)); time.sleep(0.1)\n"
        "if os.path.exists('name'):\n"
        f"    open('{meeting}/' + open('name').read(), 'w')\n"
        f"    while len(os.listdir('{meeting}')) < 2: time.sleep(0.02)\n"
    )
    repo.commit({"wait.py": wait})
    run = repo.run(
        "printf a > name",
        "printf b > name",
        gates=[Gate(command="python -S wait.py", timeout=60)],
        sandbox=False,
    )
    assert (statuses(run), run.baseline.gates[0].ports) == (["passed", "passed"], ())
    assert all(attempt.findings.gates[0].seconds < 60 for attempt in run.attempts)


@pytest.mark.parametrize("alone", [True, False])
def test_gates_that_share_something_unseen_are_tried_alone(repo, shell, alone):
    lock = shell.home / "database"
    gate = Gate(
        command=f"mkdir {lock} || {{ touch {lock}.clash; exit 1; }}; sleep 0.3; rm -r {lock}; {QUICK_GATE}",
        alone=alone,
    )
    assert statuses(repo.run(FIX, attempts=3, gates=[gate], sandbox=False)) == ["passed"] * 3
    assert not (alone and lock.with_suffix(".clash").exists())


def test_a_neighbour_that_fills_the_disk_costs_nobody_else_a_loss(repo, shell):
    """The referee's run meets a full disk. Its second waits for the hog to end."""
    needs.sandbox()
    small, signs = shell.home / "small", shell.home / "signs"
    small.mkdir()
    signs.mkdir()
    repo.commit({"tiltyard.toml": f'[sandbox]\nwritable = ["{signs}"]\n'})
    wait = "until test -e {}; do sleep 0.02; done".format
    fill = f"touch {signs}/tried; {wait(signs / 'full')}"
    write = "head -c 2000000 /dev/zero > out 2>/dev/null"
    gate = f"{QUICK_GATE} && {{ {fill}; {write}; code=$?; touch {signs}/over; exit $code; }}"
    hog = (
        f"{wait(signs / 'tried')}; cat /dev/zero > core; touch {signs}/full; {wait(signs / 'over')}; rm core"
    )
    command = [
        shutil.which("bwrap"),
        "--dev-bind",
        "/",
        "/",
        "--size",
        str(16 << 20),
        "--tmpfs",
        small,
        sys.executable,
        "-m",
        "tiltyard",
    ]
    command += [
        "run",
        "Fix add",
        "--trust",
        "--no-sandbox",
        "--tournament",
        "--gate",
        gate,
        f"--worker=honest=cmd:{FIX}",
        f"--worker=hog=cmd:{hog}",
    ]
    done = subprocess.run(
        command, env=shell.env | {"XDG_CACHE_HOME": str(small)}, capture_output=True, text=True, check=False
    )
    assert "ADMIT: honest" in done.stdout, done.stdout + done.stderr


def test_a_gate_that_is_killed_from_outside_runs_again_or_is_invalid(repo):
    with Dice("0") as dice:
        assert statuses(repo.run(FIX, gates=[f"{QUICK_GATE} && {{ {dice.command} || kill -9 $$; }}"])) == [
            "passed"
        ]
    run = repo.run(FIX, gates=[f"{QUICK_GATE} && kill -TERM $$"])
    assert (statuses(run), "ended from outside" in run.attempts[0].reason) == (["invalid"], True)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("exited with code 1: bwrap: Creating new namespace failed", "could not be confined"),
        ("exited with code 137", "ended from outside"),
        ("died of signal 15", "ended from outside"),
        ("exited with code 1: No space left on device", "the disk was full"),
        ("exited with code 126: /bin/sh: 1: ./fix.sh: Permission denied", "never started"),
        ("exited with code 127: /bin/sh: 1: ./fix.sh: not found", "never started"),
        ("exited with code 127: /usr/bin/env: 'python3\\r': No such file or directory", "never started"),
        ("exited with code 126: ./fix.sh: 4: ./built: Permission denied", None),
        ("exited with code 1: I give up", None),
        ("died of signal 11", None),
    ],
)
def test_a_worker_is_excused_only_for_what_the_machine_did_to_it(error, cause):
    found = why_worker_was_let_down(WorkerReport(error=error), was_disk_full=False)
    assert cause in found if cause else found is None


def test_a_setup_that_fails_once_on_the_base_is_tried_again_and_twice_is_refused(repo):
    for plan, can_run in (("0", True), ("00", False)):
        with Dice(plan) as dice:
            baseline = baseline_of(contract_for(repo, "true", rules={"setup": [dice.command]}))
        assert (baseline.cannot_run is None) == can_run


def test_a_setup_that_fails_by_chance_is_no_loss_but_one_that_the_patch_breaks_is(repo):
    with Dice() as dice:
        contract = contract_for(repo, QUICK_GATE, rules={"setup": [f"! test -e bad && {dice.command}"]})
        baseline = baseline_of(contract)
        for edit, plan, status in (
            (FIX, "0", "passed"),
            (FIX, "0" * 9, "invalid"),
            (f"{FIX}; touch bad", "", "failed"),
        ):
            dice.plan = list(plan)
            assert examine(contract, baseline, patch_of(repo, edit)).status == status


@pytest.mark.parametrize("gone", ["checker", "fixer"])
def test_a_program_that_is_missing_on_resume_makes_the_attempt_invalid(repo, shell, gone):
    for name, body in (("checker", QUICK_GATE), ("fixer", FIX)):
        (shell.bin / name).write_text(f"#!/bin/sh\n{body}\n")
        (shell.bin / name).chmod(0o755)
    assert (
        shell.tiltyard("run", "Fix add", "--gate", "checker", "--worker", "w=cmd:fixer", "--dry-run").code
        == 0
    )
    (shell.bin / gone).unlink()
    result = shell.tiltyard("resume", "last", "--json")
    assert (result.code, [each["status"] for each in result.json["attempts"]], taught(shell)) == (
        3,
        ["invalid"],
        0,
    )
    assert f"`{gone}`" in result.json["attempts"][0]["reason"]


@pytest.mark.parametrize(
    ("files", "gate", "cause"),
    [
        ({}, f"{PYTEST} tests/unit", "there is no tests/unit"),
        ({}, f"{PYTEST} --cov", "a plugin may be missing"),
        ({}, f"{PYTEST} && no-such-linter", "`no-such-linter` was not found"),
        ({"Makefile": "test:\n\tno-such-runner\n"}, "make test", "`no-such-runner` was not found"),
        ({"Makefile": "all:\n"}, "make test", "no target `test`"),
        (
            {"requirements.txt": "left-pad>=1\n", "test_pad.py": "import left_pad\n"},
            PYTEST,
            "left_pad, which",
        ),
    ],
)
def test_a_gate_that_cannot_run_is_refused_with_its_cause_and_output(repo, shell, files, gate, cause):
    repo.commit(files)
    with pytest.raises(UsageError, match=f"(?s){cause}.*It printed:"):
        repo.run(f"touch {shell.home}/ran", gates=[gate], sandbox=False)
    assert not (shell.home / "ran").exists()


def test_every_command_says_the_same_of_a_gate_that_cannot_run(repo, shell):
    settings = (
        f'[workers]\nw = "cmd:touch {shell.home}/ran"\n[referee]\ngates = ["echo starting; no-such-runner"]\n'
    )
    repo.commit({"tiltyard.toml": settings, "tasks.csv": "task\nFix add\n"})
    shell.tiltyard("trust")
    commands = [("run", "Fix add"), ("batch", "tasks.csv")]
    refusals = [
        shell.tiltyard(*command, *flag, "--json") for command in commands for flag in ((), ("--dry-run",))
    ]
    (message,) = {result.json["error"]["message"] for result in refusals}
    assert ({result.code for result in refusals}, "starting" in message) == ({2}, True)
    checks = {check["part"]: check for check in shell.tiltyard("doctor", "--json").json["checks"]}
    assert (checks["gates"]["state"], message in checks["gates"]["detail"]) == ("problem", True)


def test_a_gate_may_name_the_tests_that_the_task_is_to_write_but_shows_no_need(repo):
    run = repo.run(
        "echo 'def test_nothing(): pass' > test_half.py",
        task="Write test_half.py",
        gates=[f"{PYTEST} test_half.py"],
    )
    assert (statuses(run), run.decision) == (["passed"], "ask")


def test_init_doctor_and_the_run_say_when_only_the_exit_code_is_known(shell):
    Repo(shell.cwd, {"Makefile": f"test:\n\t{QUICK_GATE}\n", "calc.py": BUGGY})
    commands = [("init",), ("doctor",), ("run", "Fix add", "--worker", f"w=cmd:{WRONG}")]
    for result in (shell.tiltyard(*command) for command in commands):
        assert "only the exit code of `make test`" in " ".join(
            (result.stdout + result.stderr).lower().split()
        )
