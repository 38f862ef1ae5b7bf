"""What some tests need from the machine. Without it they skip with a reason; in full CI they fail."""

import os
import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
# Read before any test replaces the environment.
HOST_ENV = dict(os.environ)


def missing(reason):
    if HOST_ENV.get("TILTYARD_NO_SKIPS"):
        pytest.fail(f"CI must not skip this test: {reason}")
    pytest.skip(reason)


def program(name):
    return shutil.which(name, path=HOST_ENV["PATH"]) or missing(f"needs the program {name}")


def data(relative):
    folder = Path(HOST_ENV.get("TILTYARD_DATA", PROJECT.parent / "shared" / "data"))
    if not (folder / relative).exists():
        missing(f"needs {relative} under $TILTYARD_DATA")
    return folder / relative


def sandbox():
    from tiltyard.workspace.sandbox import working_bubblewrap

    if not working_bubblewrap():
        # Not `missing`: where the kernel forbids user namespaces, nothing can be installed to help.
        pytest.skip("needs bubblewrap, and a kernel that lets it work")


def sandbox_runtime(shell):
    """Puts it on the test's PATH."""
    sandbox()
    installed = PROJECT / ".tools/sandbox-runtime/node_modules/.bin"
    srt = shutil.which("srt", path=f"{installed}{os.pathsep}{HOST_ENV['PATH']}")
    if srt is None:
        missing("needs @anthropic-ai/sandbox-runtime from npm, on PATH or where .ci/run installs it")
    for name, found in {"srt": srt, "node": program("node"), "socat": program("socat")}.items():
        (shell.bin / name).symlink_to(found)


def registry_program(name):
    """An installer that the test will download packages with, which only full CI is asked to do."""
    if not HOST_ENV.get("TILTYARD_NO_SKIPS"):
        pytest.skip(f"downloads packages with {name}; set TILTYARD_NO_SKIPS=1 to run it")
    return program(name)
