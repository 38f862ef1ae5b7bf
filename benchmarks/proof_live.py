"""Real agents' patches raced through `tiltyard run`, with each project's existing tests as the gate.

It needs micromamba and PyPI for Python 3.9 and the sdists, which it keeps in $TILTYARD_BENCH_CACHE.
`TILTYARD_BENCH_TASKS=N` stops after N tasks. Those whose hidden tests were checked on the sdist come first.
Delete `results` in that folder to measure afresh.
"""

import json
import os
import random
import shlex
import subprocess
import tarfile
import tempfile
from pathlib import Path

from benchmarks._patches import independent_patches, is_right, rows
from benchmarks._release import RELEASE, use_release
from tests.support.repos import Repo
from tests.support.shell import Shell
from tiltyard.records.proof import LEVELS

CACHE = Path(os.environ.get("TILTYARD_BENCH_CACHE", Path(tempfile.gettempdir(), "tiltyard-sdists")))
MOST_TASKS = int(os.environ.get("TILTYARD_BENCH_TASKS", "1000"))
VERSIONS = ("now", RELEASE)
WORKERS = 3
# The sdist is a release near the task's commit, so a patch's hunks for documents may not apply.
APPLY = "git apply --exclude='docs/*' --exclude='doc/*' --exclude=AUTHORS"


def runnable_tasks():
    tasks = [task for task in rows("tasks") if task["status"] in ("verified", "applies")]
    random.Random(0).shuffle(tasks)
    return sorted(tasks, key=lambda task: task["status"] != "verified")[:MOST_TASKS]


def download(tasks):
    python = CACHE / "env/bin/python"
    if not python.exists():
        conda = ["micromamba", "create", "-qy", "-p", CACHE / "env", "-c", "conda-forge", "python=3.9", "pip"]
        subprocess.run(conda, check=True)
        packages = {package for task in tasks for package in task["packages"]}
        subprocess.run(
            [python, "-m", "pip", "-q", "install", *packages, "setuptools<70", "wheel"], check=True
        )
    for sdist in {task["sdist"] for task in tasks if not (CACHE / task["sdist"]).exists()}:
        only_source = ["--no-deps", "--no-binary", ":all:", "--no-build-isolation"]
        subprocess.run(
            [python, "-m", "pip", "-q", "download", *only_source, "-d", CACHE / sdist, sdist], check=True
        )


def user_of(sdist, root, *, released):
    """A shell whose working folder is the sdist, as a repository."""
    root.mkdir()
    shell = Shell(root)
    with tarfile.open(next((CACHE / sdist).glob("*.tar.gz"))) as archive:
        archive.extractall(shell.cwd, filter="data")
    (shell.cwd,) = shell.cwd.iterdir()
    Repo(shell.cwd, {".gitignore": "*.pyc\n"})
    shell.env["PATH"] = f"{CACHE / 'env/bin'}:{shell.env['PATH']}"
    (root / "tmp").mkdir()
    shell.env["TMPDIR"] = str(root / "tmp")
    if released:
        use_release(shell, root / "release")
    return shell


def field_for(task, patches):
    """Drawn at random, with no two on one model."""
    applying = [patch for patch in patches.values() if patch["applies_to_sdist"]]
    random.Random(task["instance_id"]).shuffle(applying)
    return list({patch["model"]: patch for patch in reversed(applying)}.values())[::-1][:WORKERS]


def race(shell, task, field, ledger):
    workers = []
    for patch in field:
        # The sandbox shows the environment, so the workers can read their patches there.
        file = CACHE / "env/share" / f"{task['instance_id']}-{patch['system']}.diff"
        file.write_text(patch["patch"])
        tests = "" if patch["tests_apply_to_sdist"] else "--exclude='tests/*' --exclude='*/tests/*'"
        workers.append(f"--worker={patch['system']}=cmd:{APPLY} {tests} {shlex.quote(str(file))}")
    flags = ["--tournament", "--json", "--kind=bugfix", f"--gate={task['existing_tests']}", *workers]
    return shell.tiltyard(
        "run", *flags, "--ledger", ledger, "--", task["problem_statement"], timeout=1800
    ).json


def replay(tasks, patches, version):
    """Finished runs are kept, so that an interrupted replay goes on where it stopped."""
    waiting = [task for task in tasks if not result_file(task, version).exists()]
    for sdist in dict.fromkeys(task["sdist"] for task in waiting):
        with tempfile.TemporaryDirectory() as folder:
            shell = user_of(sdist, Path(folder, "user"), released=version == RELEASE)
            for task in (task for task in waiting if task["sdist"] == sdist):
                # A fresh ledger, so that no task learns from another.
                ledger = Path(folder, f"{task['instance_id']}.sqlite")
                run = race(shell, task, field_for(task, patches[task["instance_id"]]), ledger)
                result_file(task, version).write_text(json.dumps(run))


def result_file(task, version):
    return CACHE / "results" / f"{version}-{task['instance_id']}.json"


def result_of(task, patches):
    runs = {version: json.loads(result_file(task, version).read_text()) for version in VERSIONS}
    right = {system: is_right(patch) for system, patch in patches[task["instance_id"]].items()}
    return {"runs": runs, "right": right}


def share(outcomes):
    return f"{sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.0%})" if outcomes else "-"


def report(title, results):
    ran = [
        each
        for each in results
        if all(run.get("decision", "rerun") != "rerun" for run in each["runs"].values())
    ]
    print(f"\n{title}: {len(ran)} ran, and {len(results) - len(ran)} could not.\n")
    print(f"| | {RELEASE} | now |\n|---|---|---|")
    table = {}
    for version in (RELEASE, "now"):
        runs = [(each["runs"][version], each["right"]) for each in ran]
        admits = [(run, right[run["winner"]]) for run, right in runs if run["decision"] == "admit"]
        offers = [
            right[next(each["worker"] for each in run["attempts"] if each["attempt_id"] == run["about"][0])]
            for run, right in runs
            if run["decision"] in ("ask", "split") and run["about"]
        ]
        attempts = [(each, right[each["worker"]]) for run, right in runs for each in run["attempts"]]
        passes = [(each.get("level"), right) for each, right in attempts if each["status"] == "passed"]
        cells = {
            "tasks admitted": [run["decision"] == "admit" for run, _ in runs],
            "right, of those": [right for _, right in admits],
            **{
                f"right, of those at `{level}`": [
                    right for run, right in admits if run.get("proof", {}).get("level") == level
                ]
                for level in reversed(LEVELS)
            },
            "tasks put to a person": [run["decision"] in ("ask", "split") for run, _ in runs],
            "right, of the patches offered first": offers,
            "right, of all patches that passed": [right for _, right in passes],
            **{
                f"right, of patches at `{name}`": [right for level, right in passes if level == name]
                for name in reversed(LEVELS)
            },
        }
        for name, outcomes in cells.items():
            table.setdefault(name, []).append(share(outcomes))
    for name, cells in table.items():
        if cells != ["-", "-"]:
            print(f"| {name} | {' | '.join(cells)} |")


def main() -> bool:
    download(tasks := runnable_tasks())
    (CACHE / "results").mkdir(exist_ok=True)
    patches = independent_patches()
    for title, status in (("Hard tasks", "verified"), ("Other tasks", "applies")):
        if chosen := [task for task in tasks if task["status"] == status]:
            for version in VERSIONS:
                replay(chosen, patches, version)
            report(title, [result_of(task, patches) for task in chosen])
    return True
