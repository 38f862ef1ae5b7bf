import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from tests.support import needs
from tests.support.repos import FIX


def test_jobs_run_on_a_real_cluster():
    """Ray probes outside addresses, so the cases run in a process namespace and a network of their own."""
    if importlib.util.find_spec("ray") is None:
        needs.missing("needs the `ray` extra")
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    isolated = [needs.program("unshare"), *as_root, "--net", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.call([*isolated, "true"]):
        needs.missing("needs a kernel that allows network namespaces")
    script = f'{needs.program("ip")} link set lo up && "$@"'
    cases = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        str(Path(__file__).with_name("cluster_cases.py")),
    ]
    done = subprocess.run(
        [*isolated, "sh", "-c", script, "sh", *cases],
        cwd=needs.PROJECT,
        env=needs.HOST_ENV,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


def test_a_cluster_that_is_not_there_is_refused_at_once(repo, shell):
    result = shell.tiltyard(
        "run", "Fix add", "--worker", f"w=cmd:{FIX}", "--executor", "ray://127.0.0.1:1", "--json"
    )
    assert (result.code, result.json["error"]["code"] in ("no_cluster", "missing_extra")) == (2, True)
