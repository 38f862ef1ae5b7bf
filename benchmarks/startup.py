"""The CPU time of `tiltyard --help`, against a bare typer program's."""

import resource
import subprocess
import sys
from statistics import median

BARE = "import typer\napp = typer.Typer()\n@app.command()\ndef hello(name: str): 'Greet.'\napp()"


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> bool:
    commands = ([sys.executable, "-m", "tiltyard", "--help"], [sys.executable, "-c", BARE, "--help"])
    ours, bare = map(median, zip(*([*map(cpu_seconds, commands)] for _ in range(15)), strict=True))
    print(f"tiltyard: {ours * 1000:.0f} ms; bare typer: {bare * 1000:.0f} ms; ratio {ours / bare:.2f}")
    return ours <= 2 * bare
