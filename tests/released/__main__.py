"""Pins a release. Run it here, with the Python of a clone of that release:

    CLONE/.venv/bin/python -m tests.released [FIXTURE.tar.xz]

It rewrites surface.json. Given a path in tests/ledger/fixtures, it also stores the tour's project there.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.released import surface
from tests.released.tour import BENCH, DEMOS, EVIDENCE, command, take_tour, watch_demo
from tests.support.repos import FIX, PYTEST
from tests.support.shell import Shell


def write_surface(**parts):
    text = {
        name: {key: " ".join(sorted(words)) for key, words in part.items()} for name, part in parts.items()
    }
    surface.PINNED.write_text(json.dumps(text, indent=0, sort_keys=True) + "\n")


def leave_runs_unfinished(shell):
    """Three that their budget stopped, and one that is killed during its second attempt."""
    sides = ("--champion=brief", "--challenger=wordy")
    for arguments in (
        ("batch", "out/tasks.csv", "--worker=fixer", "--yes"),
        ("optimize", "Fewer steps", *BENCH, "--gate=test -f steps", "--worker=halver", "--rounds=1"),
        ("trial", "release/cases.csv", *sides, *EVIDENCE[1:], "--output=release/half"),
    ):
        code, document = command(*arguments, "--budget=0")
        assert code == 4, document
    os.mkfifo(started := shell.cwd / "out" / "started")
    stalling = f'--worker=late=cmd:test -z "$STARTED" || {{ echo > "$STARTED"; sleep 600; }}; {FIX}'
    flags = ("--worker=wrong", stalling, "--tournament", "--concurrency=1", "--no-sandbox", "--gate", PYTEST)
    with shell.start("run", "Fix add, slowly", *flags, env={"STARTED": str(started)}) as process:
        started.read_text()
        while not command("show", "last")[1]["attempts"]:  # The first is refereed while the second works.
            assert process.poll() is None
        process.kill()
    started.unlink()


def store(project, target):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return None if member.name.endswith(".sample") else member

    for name in ("other.sqlite*", "report.html"):
        for path in project.glob(f"out/{name}"):
            path.unlink()
    with tarfile.open(target, "x:xz") as archive:
        archive.add(project, ".", filter=anonymous)


def main(fixture=None):
    target, root = fixture and Path(fixture).absolute(), Path(tempfile.mkdtemp())
    shell = Shell(root)
    os.environ.clear()
    os.environ.update(shell.env)
    os.chdir(shell.cwd)
    observed = take_tour(shell)
    if target:
        leave_runs_unfinished(shell)
        store(shell.cwd, target)
    write_surface(
        declared=surface.declared(), toured=observed, **{name: watch_demo(shell, name) for name in DEMOS}
    )
    shutil.rmtree(root)


if __name__ == "__main__":
    main(*sys.argv[1:])
