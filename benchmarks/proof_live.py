"""Real agents' patches raced through `tiltyard run`, with each project's existing tests as the gate.

It needs micromamba and PyPI for Python 3.9 and the sdists, which it keeps in $TILTYARD_BENCH_CACHE.
It takes the 43 tasks whose hidden tests were checked on the sdist, then 12 others, or $TILTYARD_BENCH_TASKS
in all. Delete `results` in that folder to measure afresh.
"""

import json
import os
import random
import shlex
import subprocess
import tempfile
from pathlib import Path

from benchmarks import recording
from benchmarks._patches import independent_patches, is_right, rows
from tests.support.repos import Repo
from tests.support.shell import Shell
from tiltyard.records.proof import LEVELS

CACHE = Path(os.environ.get("TILTYARD_BENCH_CACHE", Path(tempfile.gettempdir(), "tiltyard-sdists")))
MOST_TASKS = int(os.environ.get("TILTYARD_BENCH_TASKS", "55"))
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


def user_of(sdist, root):
    """A shell whose working folder is the sdist, as a repository."""
    root.mkdir()
    shell = Shell(root)
    archive = next((CACHE / sdist).glob("*.tar.gz"))
    subprocess.run(["tar", "--no-same-owner", "-xf", archive], cwd=shell.cwd, check=True)
    (shell.cwd,) = shell.cwd.iterdir()
    Repo(shell.cwd, {".gitignore": "*.pyc\ntiltyard.toml\n"})
    shell.env["PATH"] = f"{CACHE / 'env/bin'}:{shell.env['PATH']}"
    (root / "tmp").mkdir()
    shell.env["TMPDIR"] = str(root / "tmp")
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
    # The patches are strangers' code, so their tests get no network.
    gate = f"command = {json.dumps(task['existing_tests'])}\nnetwork = false\n"
    (shell.cwd / "tiltyard.toml").write_text(f"[[referee.gates]]\n{gate}")
    flags = ["--tournament", "--json", "--kind=bugfix", "--trust", *workers]
    return shell.tiltyard(
        "run", *flags, "--ledger", ledger, "--", task["problem_statement"], timeout=1800
    ).json


def replay(tasks, patches):
    """Finished runs are kept, so that an interrupted replay goes on where it stopped."""
    waiting = [task for task in tasks if not result_file(task).exists()]
    for sdist in dict.fromkeys(task["sdist"] for task in waiting):
        with tempfile.TemporaryDirectory() as folder:
            shell = user_of(sdist, Path(folder, "user"))
            for task in (task for task in waiting if task["sdist"] == sdist):
                # A fresh ledger, so that no task learns from another.
                ledger = Path(folder, f"{task['instance_id']}.sqlite")
                run = race(shell, task, field_for(task, patches[task["instance_id"]]), ledger)
                result_file(task).write_text(json.dumps(run))


def result_file(task):
    return CACHE / "results" / f"{task['instance_id']}.json"


def result_of(task, patches):
    """The run, and whether each system's patch is right."""
    right = {system: is_right(patch) for system, patch in patches[task["instance_id"]].items()}
    return json.loads(result_file(task).read_text()), right


def report(title, results):
    runs = [(run, right) for run, right in results if run.get("decision", "rerun") != "rerun"]
    admits = [
        (run["proof"]["level"], right[run["winner"]]) for run, right in runs if run["decision"] == "admit"
    ]
    offers = [
        right[next(each["worker"] for each in run["attempts"] if each["attempt_id"] == run["about"][0])]
        for run, right in runs
        if run["decision"] in ("ask", "split") and run["about"]
    ]
    attempts = [(each, right[each["worker"]]) for run, right in runs for each in run["attempts"]]
    passes = [(each["level"], right) for each, right in attempts if each["status"] == "passed"]
    table = {
        **by_level("tasks admitted", admits),
        "tasks put to a person, by the patch offered first": offers,
        **by_level("patches that passed", passes),
    }
    print(f"\n{title}: {len(runs)} ran, and {len(results) - len(runs)} could not.\n\n| | right |\n|---|---|")
    for name, outcomes in table.items():
        if outcomes:
            print(f"| {name} | {sum(outcomes)} of {len(outcomes)} |", flush=True)


def by_level(name, outcomes):
    return {name: [right for _, right in outcomes]} | {
        f"{name}, at `{wanted}`": [right for level, right in outcomes if level == wanted]
        for wanted in reversed(LEVELS)
    }


def main() -> bool:
    recording("patches/measured.jsonl.xz")  # Rebuilt tables lack it, and the tasks' sdists too.
    download(tasks := runnable_tasks())
    (CACHE / "results").mkdir(exist_ok=True)
    patches = independent_patches()
    for title, status in (("Hard tasks", "verified"), ("Other tasks", "applies")):
        if chosen := [task for task in tasks if task["status"] == status]:
            replay(chosen, patches)
            report(title, [result_of(task, patches) for task in chosen])
    return True
