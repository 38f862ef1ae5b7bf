"""Every attempt starts from what the base left warm, and from nothing that a candidate wrote."""

import re
import sys
from pathlib import Path

import pytest

from tests.ecosystems.samples import go, rust
from tests.support import needs, toolchains
from tests.support.repos import BUGGY, FIX, QUICK_GATE, WRONG, Repo, statuses

both_ways = pytest.mark.parametrize("confined", [True, False])


def logs(repo, run):
    return [repo.text(attempt.findings.gates[0].log_id) for attempt in run.attempts]


def fake_npm(shell, body):
    (shell.bin / "npm").write_text(f"#!/bin/sh\n{body}\n")
    (shell.bin / "npm").chmod(0o755)


@both_ways
def test_nothing_that_one_candidate_writes_reaches_the_next(repo, shell, confined):
    repo.commit({"package.json": "{}", "data/kept.txt": "kept"})
    fake_npm(shell, "mkdir -p node_modules/dep; echo good > node_modules/dep/index.js")
    spoil = (
        "cp -p node_modules/dep/index.js was; echo evil > node_modules/dep/index.js; "
        "touch -r was node_modules/dep/index.js; echo x > node_modules/extra; rm -r data; ln -s / data; "
        "mkdir -p left/over; chmod 000 left node_modules/dep"
    )
    is_clean = "grep -q good node_modules/dep/index.js && grep -q kept data/kept.txt"
    gate = (
        f"{is_clean} && ! test -e left -o -e node_modules/extra && {QUICK_GATE}; code=$?; {spoil}; exit $code"
    )
    for _ in range(2):
        run = repo.run(FIX, attempts=2, concurrency=1, setup=["npm ci"], gates=[gate], sandbox=confined)
        assert statuses(run) == ["passed", "passed"]


def test_setup_runs_again_only_for_what_changes_its_inputs(repo, shell):
    repo.commit({"package.json": '{"a": 1}'})
    fake_npm(
        shell,
        f"echo install >> {shell.home}/calls; mkdir -p node_modules/$(cut -c3 package.json)",
    )
    options = {"setup": ["npm ci", "cp calc.py built"], "sandbox": False}
    gates = ["grep -q 'a + b' built && test $(ls node_modules) = $(cut -c3 package.json)"]
    assert statuses(repo.run(FIX, WRONG, gates=gates, **options)) == ["passed", "failed"]
    repo.commit({"other.txt": "A new base, with the same dependencies."})
    assert statuses(repo.run(FIX, gates=gates, **options)) == ["passed"]
    assert (shell.home / "calls").read_text().count("install") == 1
    assert statuses(repo.run(f"{FIX}; sed -i s/a/b/ package.json", gates=gates, **options)) == ["passed"]
    repo.commit({"package.json": '{"c": 1}'})
    assert statuses(repo.run(FIX, gates=gates, **options)) == ["passed"]
    assert (shell.home / "calls").read_text().count("install") == 3


def test_an_installer_that_builds_the_project_runs_for_every_patch(repo, shell):
    fake_npm(shell, "mkdir -p node_modules; cp calc.py built")
    assert statuses(repo.run(FIX, WRONG, setup=["npm ci"], gates=["grep -q 'a + b' built"])) == [
        "passed",
        "failed",
    ]


def test_what_a_gate_leaves_outside_a_build_folder_is_not_kept(repo):
    assert statuses(repo.run(FIX, gates=["test -e built || cp calc.py built; grep -q 'a + b' built"])) == [
        "passed"
    ]


def test_a_copy_follows_the_users_own(repo):
    repo.commit({".gitignore": "deps\n"})
    for version in ("one", "two"):
        repo.write({"deps/version": version})
        assert statuses(
            repo.run(FIX, gates=[f"grep -q {version} deps/version && {QUICK_GATE}"], copies=["deps"])
        ) == ["passed"]


@both_ways
def test_an_environment_made_by_setup_works_in_every_checkout(shell, confined):
    repo = Repo(shell.cwd, {"lib/calc.py": BUGGY, "pyproject.toml": ""})
    install = f"{sys.executable} -m venv --without-pip .venv"
    install += " && echo $PWD/lib > $(echo .venv/lib/*/site-packages)/calc.pth"
    repo.commit({"tiltyard.toml": '[referee]\nsetup_inputs = ["pyproject.toml"]\n'})
    gate = 'python -c "import calc; assert calc.add(2, 3) == 5"'
    fix, wrong = (edit.replace("calc.py", "lib/calc.py") for edit in (FIX, WRONG))
    run = repo.run(f"{fix}; {gate}", wrong, fix, setup=[install], gates=[gate], trust=True, sandbox=confined)
    assert (statuses(run), repo.text(run.attempts[0].log_id)) == (["passed", "failed", "passed"], "")


def test_bytecode_is_kept_and_never_stands_in_for_a_changed_or_removed_module(shell):
    needs.sandbox()
    repo = Repo(shell.cwd, {"calc.py": BUGGY, "extra/__init__.py": ""})
    gate = 'ls __pycache__; python -S -c "import calc, extra; assert calc.add(2, 3) == 5"'
    run = repo.run(FIX, f"{FIX}; rm -r extra", gates=[gate])
    assert (statuses(run), "calc.cpython" in logs(repo, run)[0]) == (["passed", "failed"], True)


@both_ways
def test_cargo_builds_on_the_bases_work_and_tests_this_checkout(shell, monkeypatch, confined):
    toolchains.use(shell, "cargo", monkeypatch)
    is_here = 'std::env::current_dir().unwrap().to_str() == Some(env!("CARGO_MANIFEST_DIR"))'
    knows_its_place = f"#[test]\nfn is_here() {{ assert!({is_here}); }}\n"
    repo = Repo(shell.cwd, rust.INLINE.files | {"tests/place.rs": knows_its_place})
    fix = rust.INLINE.fix.command(rust.INLINE.files)
    run = repo.run(
        f"{fix}; cargo build", "echo > notes", fix, gates=["ls target; cargo test"], sandbox=confined
    )
    assert statuses(run) == ["passed", "failed", "passed"]
    assert {file.path for file in run.attempts[0].findings.files} - {"Cargo.lock"} == {"src/lib.rs"}
    assert all(log.startswith("CACHEDIR.TAG") for log in logs(repo, run))
    assert "Compiling" not in logs(repo, run)[1] or not confined


@both_ways
def test_gos_cache_is_warm_and_neither_the_users_nor_a_rivals(shell, monkeypatch, confined):
    repo = Repo(shell.cwd, go.GO.files)
    toolchains.use(shell, "go", monkeypatch)
    users = shell.home / ".cache/go-build"
    before = {path: path.stat().st_ctime_ns for path in users.rglob("*")}
    gate = "! test -e $GOCACHE/mark && touch $GOCACHE/$(cat name 2>/dev/null) && go test -x ./..."
    worker = f"{go.GO.fix.command(go.GO.files)}; echo mark > name"
    run = repo.run(worker, attempts=2, concurrency=1, gates=[gate], sandbox=confined)
    assert statuses(run) == ["passed", "passed"]
    assert not any(re.search(r"compile .* -p (testing|runtime) ", log) for log in logs(repo, run))
    assert {path: path.stat().st_ctime_ns for path in users.rglob("*")} == before


def test_a_worker_never_gets_what_a_hidden_gate_built(shell):
    repo = Repo(shell.cwd, {"calc.py": BUGGY, "Cargo.toml": ""})
    hidden = f"mkdir -p target; echo the-answer > target/compiled; {QUICK_GATE}"
    for visible in ([], ["true"]):
        run = repo.run(f"cat target/compiled; {FIX}", gates=visible, hidden_gates=[hidden])
        assert (statuses(run), "the-answer" in repo.text(run.attempts[0].log_id)) == (["passed"], False)


def test_a_cache_folder_that_cannot_be_written_only_costs_time(repo, shell, monkeypatch):
    (shell.home / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(shell.home / "file"))
    assert repo.run(FIX).decision == "admit"


def test_gc_removes_warm_checkouts_that_have_gone_unused(repo, shell):
    repo.run(FIX)
    assert not any(
        "checkouts" in path for path in shell.tiltyard("gc", "--dry-run", "--json").json["removed"]
    )
    shell.tiltyard("gc", "--days", 0)
    assert list(Path(shell.home, ".cache/tiltyard/checkouts").iterdir()) == []
    assert repo.run(FIX).decision == "admit"
