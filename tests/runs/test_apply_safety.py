"""`apply` is all or nothing, and only where it is typed."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.repos import BUGGY, FIX, QUICK_GATE, Repo
from tiltyard.errors import NeedsPersonError

MINE = f"{BUGGY}# A day of uncommitted work.\n"
SHAPES = {
    "rename": "mv notes/a.txt notes/b.txt",
    "file to folder": "rm plain; mkdir plain; echo x > plain/inside",
    "folder to file": "rm -r docs; echo x > docs",
    "link to folder": "rm link; mkdir link; echo y > link/page.txt",
    "mode": "chmod +x calc.py",
    "binary": "printf '\\000\\001' > 'odd [name] é.bin'",
}
# The real program, which sends itself a signal once it has made so many renames in the checkout.
INTERRUPTED = """
import os, runpy, sys
left, number = int(sys.argv.pop(1)), int(sys.argv.pop(1))
def count(event, arguments):
    global left
    if event == "os.rename" and ".tiltyard-apply-" in str(arguments[0]) and (left := left - 1) == -1:
        os.kill(os.getpid(), number)
sys.addaudithook(count)
runpy.run_module("tiltyard", run_name="__main__")
"""


@pytest.fixture
def project(repo):
    (repo.path / "link").symlink_to("docs")
    repo.commit({"notes/a.txt": "a\n", "plain": "p\n", "docs/page.txt": "d\n"})
    return repo


def files(repo):
    listed = repo.git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    paths = (repo.path / name for name in listed if name)
    return {
        str(path.relative_to(repo.path)): (path.lstat().st_mode, path.is_symlink() or path.read_bytes())
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def interrupt(repo, number, after):
    command = [sys.executable, "-c", INTERRUPTED, str(after), str(number), "apply", "--json"]
    return subprocess.run(command, cwd=repo.path, capture_output=True, check=False).returncode


def test_after_a_kill_no_file_is_missing_and_the_next_command_undoes_it(project, shell):
    project.write({"calc.py": MINE})
    project.run("; ".join([FIX, *SHAPES.values()]))
    before = files(project)
    assert interrupt(project, signal.SIGKILL, after=4) == -signal.SIGKILL
    assert files(project) != before
    assert (project.read("calc.py").endswith("work.\n"), project.read("notes/a.txt")) == (True, "a\n")
    assert "was undone" in shell.tiltyard("runs").stderr
    assert (files(project), list(project.path.glob(".tiltyard-*"))) == (before, [])
    assert shell.tiltyard("apply", "--json").json["applied"]


def test_an_edit_made_after_the_kill_is_not_undone(project, shell):
    project.run(f"{FIX}; echo more >> plain")
    interrupt(project, signal.SIGKILL, after=1)
    project.write({"calc.py": "mine\n"})
    assert "what has changed since: calc.py" in " ".join(shell.tiltyard("runs").stderr.split())
    (kept,) = project.path.glob(".tiltyard-apply-*/old/calc.py")
    assert (project.read("calc.py"), kept.read_text(), project.read("plain")) == ("mine\n", BUGGY, "p\n")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_waits_until_the_whole_patch_has_landed(project, number):
    project.run(f"{FIX}; echo more >> plain")
    interrupt(project, number, after=1)
    assert project.git("status", "--short", "--ignored").split() == [
        "M",
        "calc.py",
        "M",
        "plain",
        "!!",
        ".tiltyard/",
    ]


def test_a_full_disk_leaves_the_files_as_they_were(repo, shell):
    needs.sandbox()
    small, state = shell.home / "small", shell.home / "state"
    small.mkdir()
    env = {"TILTYARD_HOME": str(state)}
    worker = f"--worker=w=cmd:{FIX}; seq 400000 > numbers.txt"
    run_id = shell.tiltyard("run", "Fix add", "--gate", QUICK_GATE, worker, "--json", env=env).json["run_id"]
    apply = f"{sys.executable} -m tiltyard apply {run_id} --json"
    script = f"cp -a {repo.path}/. {small}; cd {small}; {apply}; ls -A; git diff"
    tmpfs = ["bwrap", "--dev-bind", "/", "/", "--size", str(1 << 20), "--tmpfs", small]
    done = subprocess.run(
        [*tmpfs, "sh", "-c", script], env=shell.env | env, capture_output=True, text=True, check=False
    )
    assert "your files are as they were" in done.stdout, done.stdout + done.stderr
    assert done.stdout.rpartition("}")[2].split() == [".git", "calc.py", "test_calc.py"]


def test_an_edit_made_while_the_question_is_open_is_kept(repo):
    def edit_then_agree(patch):
        repo.write({"calc.py": MINE})
        return True

    with pytest.raises(NeedsPersonError, match=r"just changed calc\.py"):
        repo.apply(repo.run(FIX), confirm=edit_then_agree)
    assert repo.read("calc.py") == MINE


def test_a_private_file_stays_private(repo):
    (repo.path / "calc.py").chmod(0o600)
    repo.apply(repo.run(f"{FIX}; chmod +x calc.py"))
    assert (repo.path / "calc.py").stat().st_mode & 0o777 == 0o700


def test_two_applies_take_turns_and_the_second_is_tested_on_the_first(repo, shell):
    gate = f"{QUICK_GATE} && ! test -f one -a -f two"
    runs = [repo.run(f"{FIX}; touch {name}", gates=[gate]) for name in ("one", "two")]
    applies = [shell.start("apply", run.run_id, "--json") for run in runs]
    outputs = [each.communicate() for each in applies]
    assert sorted(each.returncode for each in applies) == [0, 4], outputs
    assert (repo.path / "one").exists() != (repo.path / "two").exists()


def test_only_the_checkout_where_it_is_typed_changes(repo, shell):
    run = repo.run(FIX)
    copy, other = shutil.copytree(repo.path, shell.home / "copy"), Repo(shell.home / "other", {"a": "b"})
    assert shell.tiltyard("apply", "last", cwd=copy).code == 0
    ledger = ("--ledger", next((repo.path / ".tiltyard").glob("ledger.sqlite")), "--json")
    codes = [
        shell.tiltyard("apply", name, *ledger, cwd=other.path).json["error"]["code"]
        for name in ("last", run.run_id)
    ]
    assert codes == ["no_runs", "other_project"]
    assert ("a + b" in (copy / "calc.py").read_text(), repo.read("calc.py")) == (True, BUGGY)


@pytest.mark.parametrize("how", [{"commit": True}, {"branch": "fix"}])
def test_every_shape_of_patch_can_be_committed(project, how):
    commit = project.apply(project.run("; ".join([FIX, *SHAPES.values()])), **how).commit
    listed = project.git("-c", "core.quotepath=off", "ls-tree", "-r", "--name-only", commit).splitlines()
    assert listed == [
        "calc.py",
        "docs",
        "link/page.txt",
        "notes/b.txt",
        "odd [name] é.bin",
        "plain/inside",
        "test_calc.py",
    ]
    assert project.git("status", "--short") == ""


def install_hook(repo, name, script):
    repo.write({f".git/hooks/{name}": f"#!/bin/sh\n{script}\n"})
    (repo.path / ".git/hooks" / name).chmod(0o755)


def test_a_branch_passes_through_the_users_hooks(repo):
    run = repo.run(FIX)
    install_hook(repo, "pre-commit", "echo not today; exit 1")
    with pytest.raises(NeedsPersonError, match="not today"):
        repo.apply(run, branch="fix")
    install_hook(repo, "pre-commit", QUICK_GATE)
    install_hook(repo, "commit-msg", 'echo "Checked: yes" >> "$1"')
    repo.apply(run, branch="fix")
    assert "Checked: yes" in repo.git("log", "-1", "fix")
    assert (repo.read("calc.py"), len(repo.git("worktree", "list").splitlines())) == (BUGGY, 1)


def test_a_branch_is_signed_as_the_users_commits_are(repo, shell):
    signer = shell.bin / "signer"
    signer.write_text(
        "#!/bin/sh\ncat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED ' >&2\n"
        "printf -- '-----BEGIN PGP SIGNATURE-----\\nx\\n-----END PGP SIGNATURE-----\\n'\n"
    )
    signer.chmod(0o755)
    repo.git("config", "gpg.program", os.fspath(signer))
    repo.git("config", "commit.gpgsign", "true")
    repo.apply(repo.run(FIX), branch="fix")
    assert "\ngpgsig " in repo.git("cat-file", "-p", "fix")
