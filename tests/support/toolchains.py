"""The test runners that scripts/install_toolchains.sh installs, as a user's shell would have them."""

import contextlib
import fcntl
import os
import shutil
import sys
from pathlib import Path

from tests.support import needs

TOOLCHAINS = Path(needs.HOST_ENV.get("TILTYARD_TOOLCHAINS", needs.PROJECT / ".tools" / "toolchains"))

# The steps of the script that each runner needs.
STEPS = {
    "pytest": ("pytest",),
    "unittest": ("python",),
    "doctest": ("python",),
    "django": ("django",),
    "tox": ("tox",),
    "uv": ("uv",),
    "jest": ("node",),
    "vitest": ("node",),
    "mocha": ("node",),
    "node": ("node",),
    "cargo": ("rust",),
    "nextest": ("rust", "nextest"),
    "go": ("go", "gocache"),
    "maven": ("jvm", "jars"),
    "gradle": ("jvm", "jars"),
}
# A JVM that lives for seconds gains nothing from the optimising compiler or a concurrent collector.
QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)


def _wait_for_installer():
    with contextlib.suppress(FileNotFoundError):
        descriptor = os.open(TOOLCHAINS / "done", os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        os.close(descriptor)


def installed(step):
    _wait_for_installer()
    if not (TOOLCHAINS / "done" / step).exists():
        needs.missing(f"needs a toolchain: run `scripts/install_toolchains.sh {step}`")
    return TOOLCHAINS / step


def use(shell, runner, monkeypatch=None):
    """Put `runner` on the shell's PATH, set to work offline. `monkeypatch` does so for this process too."""
    prefixes = [installed(step) for step in STEPS[runner]]
    # Tiltyard's own environment has pytest, which `init` would find and prefer.
    rest = [each for each in shell.env["PATH"].split(os.pathsep) if each != str(Path(sys.executable).parent)]
    folders = [str(prefix / "bin") for prefix in prefixes if (prefix / "bin").is_dir()]
    settings = {"PATH": os.pathsep.join([*folders, *rest])}
    if configure := _SETTINGS.get(STEPS[runner][0]):
        settings |= configure(shell, prefixes[0])
    shell.env |= settings
    if monkeypatch:
        for name, value in settings.items():
            monkeypatch.setenv(name, value)


def link_node_modules(folder, runner):
    """Give a project jest, vitest or mocha as `npm link` would, so that `--copy node_modules` is cheap."""
    source, modules = installed("node") / "runners" / runner / "node_modules", folder / "node_modules"
    (modules / ".bin").mkdir(parents=True, exist_ok=True)
    (modules / runner).symlink_to(source / runner)
    (modules / ".bin" / runner).symlink_to((source / ".bin" / runner).readlink())


def _tox(shell, prefix):
    # Unpacking pip into each new environment would take most of a run, and its update looks for a network.
    return {"VIRTUALENV_NO_SEED": "1"}


def _uv(shell, prefix):
    # uv passes over the Python of a virtual environment.
    (shell.bin / "python3").symlink_to((prefix / "bin" / "python3").resolve())
    return {
        "UV_OFFLINE": "1",
        "UV_NO_INDEX": "1",
        "UV_FIND_LINKS": str(prefix / "wheels"),
        "UV_PYTHON_DOWNLOADS": "never",
    }


def _node(shell, prefix):
    return {"npm_config_offline": "true", "npm_config_update_notifier": "false"}


def _rust(shell, prefix):
    return {"CARGO_NET_OFFLINE": "true"}


def _go(shell, prefix):
    warm, cache = installed("gocache") / "go-build", shell.home / ".cache" / "go-build"
    shutil.copytree(warm, cache, copy_function=shutil.copyfile, dirs_exist_ok=True)
    return {"GOPROXY": "off", "GOTOOLCHAIN": "local"}


def _jvm(shell, prefix):
    repository = shell.home / ".m2" / "repository"
    if not repository.exists():
        # Real folders, so that what Maven writes there stays with the test.
        shutil.copytree(installed("jars"), repository, copy_function=_link_or_copy)
        (shell.home / ".m2" / "settings.xml").write_text("<settings><offline>true</offline></settings>\n")
        # Where nothing confines it, a daemon would outlive the test.
        (shell.home / ".gradle").mkdir(exist_ok=True)
        (shell.home / ".gradle" / "gradle.properties").write_text("org.gradle.daemon=false\n")
    for name in ("expr", "which"):
        if not (shell.bin / name).exists():
            (shell.bin / name).symlink_to(needs.program(name))
    return {
        "JAVA_HOME": str(prefix / "lib" / "jvm"),
        # Java takes the home folder from passwd, where a real user's is the same as $HOME.
        "JAVA_TOOL_OPTIONS": f"-Duser.home={shell.home} {QUICK_JVM}",
    }


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


_SETTINGS = {"tox": _tox, "uv": _uv, "node": _node, "rust": _rust, "go": _go, "jvm": _jvm}
