"""Start-up and install size, beside promptfoo's and Inspect's. It downloads all three."""

import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.startup import cpu_seconds

PROJECT = Path(__file__).resolve().parents[1]
UV = str(PROJECT / ".tools/uv/bin/uv")
# The peers report usage and look for updates, so they get no network.
OFFLINE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]


def with_uv(folder: Path, requirement: str, program: str) -> Path:
    subprocess.run([UV, "venv", "-q", folder], check=True)
    subprocess.run(
        [UV, "pip", "install", "-q", "--compile-bytecode", "--python", folder, requirement], check=True
    )
    return folder / "bin" / program


def with_npm(folder: Path, requirement: str, program: str) -> Path:
    # The Node that it needs is installed beside it, and left out of its size as Python is of the others'.
    for prefix, package in ((folder.with_name("node"), "node@24"), (folder, requirement)):
        path = f"{folder.with_name('node')}/node_modules/.bin:{os.environ['PATH']}"
        subprocess.run(
            ["npm", "install", "--silent", "--prefix", prefix, package],
            env=os.environ | {"PATH": path},
            check=True,
        )
    return folder / "node_modules/.bin" / program


def megabytes(folder: Path) -> float:
    return sum(path.lstat().st_size for path in folder.rglob("*")) / 1e6


def main() -> bool:
    tools = {
        "tiltyard": (with_uv, str(PROJECT)),
        "inspect": (with_uv, "inspect-ai"),
        "promptfoo": (with_npm, "promptfoo"),
    }
    print("| tool | installed | CPU for `--help` |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as root:
        for name, (install, requirement) in tools.items():
            program = install(Path(root, name), requirement, name)
            alone = ["env", "-i", f"HOME={root}", f"PATH={root}/node/node_modules/.bin:{os.defpath}"]
            seconds = median(cpu_seconds([*OFFLINE, *alone, str(program), "--help"]) for _ in range(7))
            print(f"| {name} | {megabytes(Path(root, name)):,.0f} MB | {seconds:.2f} s |", flush=True)
    return True
