import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.chance import Dice
from tests.support.repos import BUGGY, FIX, PYTEST, QUICK_GATE, TESTS, Repo, statuses
from tests.support.steady_gates import run_each_tree_once
from tiltyard.ecosystems.registry import detect_conventions
from tiltyard.errors import UsageError
from tiltyard.records.contract import Gate, Rules
from tiltyard.referee import weighing
from tiltyard.referee.python_environment import arrange_imports
from tiltyard.runs.replies import recheck


def test_unrelated_failures_are_reported_first_and_can_be_set_aside(repo, monkeypatch):
    run_each_tree_once(monkeypatch)
    repo.commit({"test_old.py": "def test_one(): assert False\ndef test_two(): assert False\n"})
    run = repo.run(FIX, gates=[PYTEST])
    kinds = [event.type for event in run.events]
    assert kinds.index("baseline") < kinds.index("call.started")
    assert "test_old.py::test_one, test_old.py::test_two" in run.baseline.notes[0]
    assert run.decision == "reject"
    assert repo.step(run, recheck, known_failures=["test_old.py"]).decision == "admit"


def test_a_gate_that_cannot_run_is_refused_before_any_worker(repo, shell):
    with pytest.raises(UsageError, match="`no-such-runner` was not found"):
        repo.run(f"touch {shell.home}/ran", gates=["no-such-runner -q"], sandbox=False)
    assert not (shell.home / "ran").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"gates": ["if then"]},
        {"gates": ["./missing.sh --all"]},
        {"gates": ["true \udcff"]},
        {"protect": ["[z-a]"]},
        {"allow": ["!"]},
        {"copies": ["**a"]},
        {"hidden_files": "~no-such-user/tests"},
    ],
)
def test_rules_that_cannot_work_are_refused_before_any_worker(repo, shell, options):
    with pytest.raises(UsageError):
        repo.run(f"touch {shell.home}/ran", sandbox=False, **options)
    assert not (shell.home / "ran").exists()


def test_a_protected_path_that_matches_nothing_gets_a_warning(repo):
    run = repo.run(FIX, protect=["test_*.py", "data/keys"], sandbox=False)
    assert [warning.split()[2] for warning in run.ruling.warnings] == ["data/keys"]


def test_the_projects_environment_is_found_under_a_path_that_needs_quoting(tmp_path, shell):
    repo = Repo(tmp_path / "Ann's $work")
    repo.write({".venv/pyvenv.cfg": "", ".venv/check": QUICK_GATE})
    gates = ["sh .venv/check", 'sh ".venv/check"', "sh './.venv/check'"]
    assert repo.run(FIX, gates=gates).decision == "admit"


def test_gates_have_a_time_limit_and_a_scope(repo):
    repo.commit({"web/page.txt": "ok"})
    gates = [
        QUICK_GATE,
        Gate(command="grep -q ok page.txt || sleep 60", cwd="web", paths=["web/"], timeout=1),
    ]
    run = repo.run(FIX, f"{FIX}; echo bad > web/page.txt", gates=gates)
    assert [len(attempt.findings.gates) for attempt in run.attempts[:1]] == [1]
    assert "ran past its limit of 1 s" in run.attempts[1].reason


@pytest.mark.parametrize("network", [True, False])
def test_a_gate_reaches_a_server_on_this_host_unless_it_is_denied_the_network(repo, network):
    needs.sandbox()
    with Dice() as server:
        run = repo.run(
            FIX, gates=[Gate(command=f"{server.command} || echo cut off; {QUICK_GATE}", network=network)]
        )
    log = repo.text(run.attempts[0].findings.gates[0].log_id)
    assert (run.decision, server.throws > 0, "cut off" in log) == ("admit", network, not network)


def test_setup_is_cached_by_its_inputs(repo, shell):
    repo.commit({"package.json": "{}"})
    installer = shell.bin / "npm"
    installer.write_text(
        f"#!/bin/sh\necho run >> {shell.home}/installs\n"
        "mkdir -p node_modules/.bin\npwd > node_modules/.bin/where\n"
    )
    installer.chmod(0o755)
    gates = [f'{QUICK_GATE} && test "$(cat node_modules/.bin/where)" = "$PWD"']
    run = repo.run(FIX, f"{FIX}; echo '{{ }}' > package.json", setup=["npm ci"], gates=gates, sandbox=False)
    assert statuses(run) == ["passed", "passed"]
    assert (shell.home / "installs").read_text().count("run") == 2


@pytest.mark.parametrize("confined", [True, False])
def test_an_editable_install_tests_the_candidate_or_is_invalid(shell, confined):
    files = {"src/calc/__init__.py": BUGGY, "check.py": "import calc\nassert calc.add(2, 3) == 5\n"}
    repo, venv = Repo(shell.cwd, files), shell.home / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "_calc.pth").write_text(f"{repo.path}/src\n")
    fix = FIX.replace("calc.py", "src/calc/__init__.py")
    run = repo.run(fix, "touch other", gates=[f"{venv}/bin/python check.py"], sandbox=confined)
    assert statuses(run) == ["passed", "failed"]
    run = repo.run(fix, gates=[f"{venv}/bin/python -I check.py"], sandbox=confined)
    assert (run.decision, run.attempts) == ("rerun", [])
    assert "not the candidate" in run.ruling.reason
    repo.commit({"src/calc/__init__.py": BUGGY.replace("a - b", "a + b")})
    run = repo.run("rm -r src/calc; touch src/other", gates=[f"{venv}/bin/python check.py"], sandbox=confined)
    assert statuses(run) == ["failed" if confined else "invalid"]


def test_a_copy_that_was_installed_from_the_project_does_not_hide_the_candidate(repo):
    repo.commit({"tests/check.py": "import calc\nassert calc.add(2, 3) == 5\n", ".gitignore": ".venv"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.path / ".venv"], check=True)
    site, origin = next(repo.path.glob(".venv/lib/*/site-packages")), f'{{"url": "{repo.path.as_uri()}"}}'
    repo.write({site / "calc.py": BUGGY, site / "calc-1.dist-info/direct_url.json": origin})
    assert repo.run(FIX, gates=["python tests/check.py"]).decision == "admit"


@pytest.mark.parametrize(
    ("hook", "roots"),
    [
        ("MAPPING = {'calc': 'REPO/lib/calc'}", ("lib",)),
        ("MAPPING = {'calc': 'REPO/calc.py'}", (".",)),
        ("MAPPING = {'calc': '/another/project/calc'}", ()),
        ("MAPPING = {'calc': 'REPO/named_otherwise'}", None),
        ("sys.meta_path.insert(0, Finder('REPO'))", None),
    ],
)
def test_an_editable_installs_finder_is_overridden_or_named_as_the_problem(repo, hook, roots):
    finder = ".venv/lib/python3.11/site-packages/__editable___calc_finder.py"
    repo.write({".venv/pyvenv.cfg": "", finder: hook.replace("REPO", str(repo.path))})
    imports = arrange_imports(repo.path, Rules(gates=[PYTEST]))
    assert (imports.roots, finder in (imports.problem or "")) == (roots or (), roots is None)


def test_renamed_cases_of_a_test_are_not_missing_but_fewer_cases_are():
    base = {"t::a[1]": "passed", "t::a[2]": "passed", "u": "unloadable"}
    renamed = {"t::a[x]": "passed", "t::a[y]": "passed", "u::b": "passed"}
    assert weighing.compare(base, renamed, lambda _: False).missing == ()
    assert weighing.compare(base, {"t::a[1]": "passed", "v": "passed"}, lambda _: False).missing == (
        "t::a[2]",
        "u",
    )


@pytest.mark.parametrize(
    ("files", "gates", "setup"),
    [
        ({"tests/test_a.py": TESTS}, ("python -m pytest -q",), ()),
        (
            {"package.json": '{"scripts": {"test": "jest"}}', "pnpm-lock.yaml": ""},
            ("pnpm test",),
            ("pnpm install --frozen-lockfile",),
        ),
        ({"Makefile": "check:\n\ttrue\n", "package.json": "[not json"}, ("make check",), ()),
    ],
)
def test_conventions_are_read_from_the_project(shell, files, gates, setup):
    found = detect_conventions(Repo(shell.cwd, files).path)
    assert (found.gates, found.setup) == (gates, setup)


@pytest.mark.parametrize(
    ("lock", "locked", "unlocked"),
    [
        ("package-lock.json", "npm ci", "npm install --no-package-lock"),
        ("pnpm-lock.yaml", "pnpm install --frozen-lockfile", "pnpm install"),
    ],
)
def test_an_install_is_not_held_to_a_lock_file_that_git_ignores(shell, lock, locked, unlocked):
    repo = Repo(shell.cwd, {"package.json": '{"scripts": {"test": "x"}, "dependencies": {"a": "1"}}'})
    for files, setup in (({lock: ""}, locked), ({".gitignore": lock}, unlocked)):
        repo.write(files)
        shell.tiltyard("init", "--force")
        assert f'setup = ["{setup}"]' in (repo.path / "tiltyard.toml").read_text()
