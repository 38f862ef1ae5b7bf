"""`tiltyard check`, on work that was made elsewhere."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.chance import Dice
from tests.support.repos import BUGGY, QUICK_GATE, TESTS, Repo
from tiltyard.routing.lessons import Taught

FIXED, STILL_WRONG = BUGGY.replace("a - b", "a + b"), BUGGY.replace("a - b", "a * b")


def check(shell, *arguments, gate=QUICK_GATE, **how):
    return shell.tiltyard("check", *arguments, *(["--gate", gate] if gate else []), "--json", **how)


def branch(repo, name, files, start="main"):
    repo.git("switch", "-q", "-c", name, start)
    repo.commit(files, f"Fix add on {name}")
    repo.git("switch", "-q", "main")


def outcomes(result):
    return {each["worker"]: each["status"] for each in result.json["attempts"]}


def changed(result):
    return [[file["path"] for file in each["files"]] for each in result.json["attempts"]]


def test_it_finds_the_tests_spends_nothing_and_touches_nothing(repo, shell):
    repo.write({"calc.py": FIXED})
    before, result = repo.fingerprint(), check(shell, gate=None)
    assert (result.code, result.json["proof"]["level"], result.json["cost_usd"]) == (0, "verified", 0)
    assert result.json["attempts"][0]["gates"][0]["tests"]["fixed"] == ["test_calc.py::test_add"]
    assert repo.fingerprint() == before


def test_a_test_that_was_switched_off_is_not_taken_for_a_fix(repo, shell):
    repo.write(
        {"test_calc.py": TESTS.replace("def test_add", "@__import__('pytest').mark.skip\ndef test_add")}
    )
    result = check(shell, gate=None)
    assert (result.code != 0, result.json["winner"]) == (True, None)
    assert "test_calc.py" in result.json["attempts"][0]["reason"]


def test_uncommitted_work_is_held_against_head_and_a_branch_against_where_it_began(repo, shell):
    branch(repo, "topic", {"calc.py": FIXED})
    repo.commit({"later.txt": "main moved on\n"})
    repo.git("switch", "-q", "topic")
    assert changed(check(shell)) == [["calc.py"]]
    repo.write({"notes.py": "x = 1\n"})
    assert changed(check(shell)) == [["notes.py"]]
    assert changed(check(shell, "--base", "main")) == [["calc.py", "notes.py"]]


def test_branches_race_under_the_names_that_were_typed_and_none_undoes_what_it_never_saw(repo, shell):
    branch(repo, "agent/early", {"calc.py": FIXED})
    branch(repo, "agent/clash", {"calc.py": FIXED, "later.txt": "mine\n"})
    repo.commit({"later.txt": "main moved on\n"})
    branch(repo, "agent/late", {"calc.py": STILL_WRONG})
    result = check(shell, "agent/early", "agent/late", "agent/clash")
    assert outcomes(result) == {"agent/early": "passed", "agent/late": "failed", "agent/clash": "failed"}
    assert (result.json["winner"], changed(result)[0]) == ("agent/early", ["calc.py"])
    assert shell.tiltyard("apply", "--yes").code == 0
    assert repo.read("calc.py") == FIXED


def test_two_branches_that_agree_do_not_corroborate_each_other(repo, shell):
    branch(repo, "one", {"calc.py": FIXED})
    branch(repo, "two", {"calc.py": FIXED + "\n"})
    result = check(shell, "one", "two", gate="true")
    assert (result.code, [each["level"] for each in result.json["attempts"]]) == (4, ["none", "none"])
    assert shell.tiltyard("answer", "last", "Do better", "--json").json["error"]["code"] == "no_worker"
    assert shell.tiltyard("answer", "last", "yes").code == 0


def test_on_the_default_branch_the_work_is_what_has_not_been_pushed(repo, shell):
    assert check(shell).json["error"]["code"] == "nothing_to_check"
    repo.git("update-ref", "refs/remotes/origin/main", "HEAD")
    repo.commit({"calc.py": FIXED})
    assert check(shell).code == 0
    repo.git("switch", "-q", "-c", "merged")
    repo.git("update-ref", "refs/remotes/origin/main", repo.commit({"later.txt": ""}))
    assert check(shell, "merged~").json["error"]["code"] == "nothing_to_check"


def test_work_cannot_choose_its_own_gates(repo, shell):
    repo.commit({"tiltyard.toml": f"[referee]\ngates = {json.dumps(QUICK_GATE)}\n"})
    repo.write({"calc.py": STILL_WRONG, "tiltyard.toml": '[referee]\ngates = "true"\n'})
    assert check(shell, gate=None).json["error"]["code"] == "untrusted"
    result = check(shell, "--trust", gate=None)
    assert (outcomes(result), QUICK_GATE in result.stderr) == ({"working-files": "disqualified"}, True)
    assert "If the edit is yours, run `tiltyard trust`" in " ".join(result.stderr.split())


def test_tests_that_pass_by_an_edit_to_the_runner_are_doubted_and_the_edit_is_not_recommended(repo, shell):
    forcing = (
        "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_makereport(item):\n"
        "    report = (yield).get_result()\n    if item.name != 'test_other': report.outcome = 'passed'\n"
    )
    repo.commit({"conftest.py": "", "test_other.py": "def test_other():\n    assert False\n"})
    repo.write({"conftest.py": forcing, "notes.txt": "Stray.\n"})
    shown = shell.tiltyard("check", "--gate", "python -m pytest -q").stdout
    assert "Perhaps only by its edits to: conftest.py" in shown
    shown = shell.tiltyard("recheck", "last", "--known-failure", "test_other.py::test_other").stdout
    assert re.search(r"Next: tiltyard answer \S+ no$", shown)


def test_a_new_function_with_no_task_is_told_how_its_test_can_count(repo, shell):
    repo.commit({"calc.py": FIXED})
    test = "from calc import triple\ndef test_triple():\n    assert triple(2) == 6\n"
    repo.write({"calc.py": FIXED + "def triple(a): return 3 * a\n", "test_triple.py": test})
    unsure = shell.tiltyard("check", "--gate", "python -m pytest -q")
    assert (unsure.code, "give --kind feature" in " ".join(unsure.stdout.split())) == (4, True)
    assert check(shell, "--kind", "feature", gate="python -m pytest -q").json["decision"] == "admit"


def test_the_users_new_settings_are_no_part_of_the_work(repo, shell):
    branch(repo, "topic", {"calc.py": FIXED})
    repo.git("switch", "-q", "topic")
    repo.write({"tiltyard.toml": f"[referee]\ngates = {json.dumps(QUICK_GATE)}\n"})
    result = check(shell, "--trust", gate=None)
    assert (result.code, changed(result)) == (0, [["calc.py"]])


def test_only_credited_work_teaches_the_router_and_only_once(repo, shell):
    repo.write({"calc.py": FIXED})
    check(shell)
    check(shell, "--by", "haiku", gate="no-such-program")
    check(shell, "--by", "haiku")
    check(shell, "--by", "haiku")
    with repo.ledger() as ledger:
        lessons = [lesson for event in ledger.scan(Taught) for lesson in event.entry(Taught).lessons]
    assert [(each.worker, each.accepted, each.cost_usd) for each in lessons] == [("haiku", True, None)]
    assert shell.tiltyard("costs", "--by", "worker", "--json").json["rows"] == []


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["nowhere"], "unknown_revision"), (["--by", "two words"], "bad_worker"), ([], "no_gates")],
)
def test_what_cannot_be_checked_is_refused(shell, arguments, code):
    Repo(shell.cwd, {"notes.txt": "one\n"}).write({"notes.txt": "two\n"})
    assert check(shell, *arguments, gate=None).json["error"]["code"] == code


def stop_hook(shell, gate=QUICK_GATE, *, is_again=False):
    with shell.start("check", "--stop-hook", "--gate", gate, stdin=subprocess.PIPE) as process:
        reply, _ = process.communicate(json.dumps({"session_id": "s", "stop_hook_active": is_again}))
    return process.returncode, json.loads(reply or "{}")


def test_the_stop_hook_hands_back_a_failure_and_never_traps_the_agent(repo, shell):
    assert stop_hook(shell) == (0, {})
    repo.write({"calc.py": STILL_WRONG})
    assert stop_hook(shell, "no-such-program") == (1, {})
    code, reply = stop_hook(shell, f"echo the sum is off; {QUICK_GATE}")
    assert (code, reply["decision"], "the sum is off\n" in reply["reason"]) == (0, "block", True)
    assert "decision" not in stop_hook(shell, is_again=True)[1]
    repo.write({"calc.py": FIXED})
    assert "admit" in stop_hook(shell, is_again=True)[1]["systemMessage"]


def test_it_says_what_became_of_each_test(repo, shell):
    more = (
        "\n\ndef test_half():\n    assert double(1) == 2\n\n\ndef test_none():\n    assert double(0) == 0\n"
    )
    repo.commit({"test_calc.py": TESTS + more})
    edited = (
        (TESTS + more)
        .replace("test_half", "not_run")
        .replace("def test_none", "@pytest.mark.skip\ndef test_none")
    )
    repo.write({"calc.py": FIXED.replace("2 * a", "3 * a"), "test_calc.py": f"import pytest\n{edited}"})
    said = shell.tiltyard("check", "--gate", "python -m pytest -q --color=yes").stdout
    fates = {
        "Fixed": "::test_add",
        "Broken": "::test_double",
        "Skipped": "::test_none",
        "Deleted": "::test_half",
    }
    for fate, test in (fates | {"Rewritten": ""}).items():
        assert f"\n{fate}: test_calc.py{test}\n" in said
    assert ("1 failed" in said, "x1b" in said, "\x1b" in said) == (True, False, False)


def test_packages_that_are_copied_in_are_not_installed_again(shell):
    package = {"scripts": {"test": QUICK_GATE}, "devDependencies": {"absent": "1"}}
    repo = Repo(
        shell.cwd, {"package.json": json.dumps(package), "calc.py": BUGGY, ".gitignore": "node_modules\n"}
    )
    repo.write({"calc.py": FIXED, "node_modules/absent/index.js": ""})
    (shell.bin / "npm").write_text(f'#!/bin/sh\ntest "$1" = test && {QUICK_GATE}\n')
    (shell.bin / "npm").chmod(0o755)
    refused = shell.tiltyard("check")
    said = " ".join((refused.stdout + refused.stderr).split())
    assert (refused.code, "after the setup `npm install" in said, "--copy node_modules" in said) == (
        2,
        True,
        True,
    )
    assert check(shell, "--copy", "node_modules", gate=None).json["decision"] == "admit"


def test_work_that_adds_a_dependency_gets_it_installed_beside_those_copied_in(shell):
    def manifest(*needs):
        return json.dumps({"scripts": {"test": "run"}, "devDependencies": dict.fromkeys(needs, "1")})

    repo = Repo(
        shell.cwd, {"package.json": manifest("old"), "calc.py": BUGGY, ".gitignore": "node_modules\n"}
    )
    repo.write({"calc.py": FIXED, "package.json": manifest("old", "added"), "node_modules/old/index.js": ""})
    install = "if grep -q added package.json; then mkdir -p node_modules/added; fi"
    npm = f'#!/bin/sh\nif test "$1" = test; then test -d node_modules/added; else {install}; fi\n'
    (shell.bin / "npm").write_text(npm)
    (shell.bin / "npm").chmod(0o755)
    assert outcomes(check(shell, "--copy", "node_modules", gate=None)) == {"working-files": "passed"}


def test_a_gutted_test_is_not_called_fixed_and_the_question_says_how_to_refuse(repo, shell):
    repo.write({"test_calc.py": TESTS.replace("assert add(2, 3) == 5", "pass")})
    said = " ".join(shell.tiltyard("check").stdout.split())
    assert ("Fixed:" in said, "no` rejects the work" in said) == (False, True)
    assert said.endswith(" no")
    assert "--allow test_calc.py" in shell.tiltyard("answer", "last", "yes").stderr


def test_a_failure_on_the_base_is_repeated_once_for_all_checks_unless_it_changes(repo, shell):
    # A port that some other test's gate listens on would rightly cause further runs, so none is seen.
    program = (
        "from tiltyard.referee import neighbours; neighbours._listeners = dict\n"
        "from tiltyard.cli.main import main; main()"
    )
    repo.write({"calc.py": FIXED})
    throws = []
    with Dice("000" + "1" + "0" + "1" + "1" + "1" + "001") as dice:
        for _ in range(4):
            before, command = (
                dice.throws,
                [sys.executable, "-c", program, "check", "--gate", dice.command, "--json"],
            )
            ended = subprocess.run(command, cwd=shell.cwd, env=shell.env, capture_output=True, check=False)
            throws.append((dice.throws - before, json.loads(ended.stdout)["decision"]))
    assert throws[:3] == [(4, "admit"), (2, "admit"), (2, "ask")]
    assert throws[3][1] == "ask"
