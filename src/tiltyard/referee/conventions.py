"""How a project is set up and tested, as far as its files say."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tiltyard.referee.installed_project import project_environment

_NODE_INSTALLERS = {
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
    "yarn.lock": ("yarn", "yarn install"),
    "bun.lock": ("bun run", "bun install --frozen-lockfile"),
    "package-lock.json": ("npm", "npm ci"),
}
_OTHER_RUNNERS = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "pom.xml": "mvn -q test",
    "gradlew": "./gradlew test",
    "mix.exs": "mix test",
}
_PYTHON_TESTS = ("test_*.py", "*_test.py", "test*/test*.py", "test*/*/test_*.py", "*/tests/test*.py")


@dataclass(frozen=True)
class Conventions:
    gates: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()


def detect_conventions(root: Path) -> Conventions:
    """Reads files, and runs nothing."""
    found = [*filter(None, (_python(root), _node(root)))]
    found += [Conventions((gate,)) for marker, gate in _OTHER_RUNNERS.items() if (root / marker).exists()]
    if not found and (target := re.search(r"^(test|check):", _text(root / "Makefile"), re.MULTILINE)):
        found.append(Conventions((f"make {target[1]}",)))
    return Conventions(
        gates=tuple(gate for each in found for gate in each.gates),
        setup=tuple(command for each in found for command in each.setup),
    )


def _python(root: Path) -> Conventions | None:
    tests = [path for pattern in _PYTHON_TESTS for path in root.glob(pattern)]
    if not tests:
        return None
    if (root / "uv.lock").exists() and shutil.which("uv"):
        return Conventions(("python -m pytest -q",), ("uv sync --frozen",))
    venv = project_environment(root)
    has_pytest = (venv / "bin/pytest").exists() if venv else shutil.which("pytest") is not None
    python = "python" if venv or shutil.which("python") else "python3"
    # A `src` layout is not importable from the root unless it is installed.
    prefix = "PYTHONPATH=src " if any(root.glob("src/*/__init__.py")) else ""
    if not has_pytest and all("unittest" in _text(path) for path in tests[:20]):
        folder = tests[0].parent
        start = "" if folder == root or (folder / "__init__.py").exists() else f" discover -s {folder.name}"
        return Conventions((f"{prefix}{python} -m unittest{start}",))
    beside_python = (
        Path(shutil.which(python) or "/").with_name("pytest").exists() if shutil.which(python) else False
    )
    runner = f"{python} -m pytest" if venv or beside_python or not has_pytest else "pytest"
    return Conventions((f"{prefix}{runner} -q",))


def _node(root: Path) -> Conventions | None:
    try:
        package = json.loads(_text(root / "package.json"))
        script = str(package.get("scripts", {}).get("test", ""))
    except (ValueError, AttributeError):
        return None
    locked = (tools for lock, tools in _NODE_INSTALLERS.items() if (root / lock).exists())
    runner, install = next(locked, ("npm", "npm install --no-package-lock"))
    needs_install = any(package.get(key) for key in ("dependencies", "devDependencies", "workspaces"))
    if script and "no test specified" not in script:
        return Conventions((f"{runner} test",), (install,) if needs_install or runner != "npm" else ())
    return Conventions(("pnpm -r test",), (install,)) if (root / "pnpm-workspace.yaml").exists() else None


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
