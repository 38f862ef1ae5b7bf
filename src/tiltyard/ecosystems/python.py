"""Python: pytest, unittest, Django's runner and doctest, started directly or through tox or uv."""

import ast
import re
import shlex
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from tiltyard.ecosystems.formats import hook_cases, junit_cases, read_each, with_matches_of, with_toml_keys_of
from tiltyard.ecosystems.protocol import (
    HOOKS,
    Caches,
    Case,
    Conventions,
    Ecosystem,
    Folders,
    Reporting,
    Traces,
    beside,
    config_folders,
    home_folder,
    text_of,
)

_TESTS = (
    "test_*.py",
    "*_test.py",
    "test.py",
    "tests.py",
    "test*/test*.py",
    "test*/*/test_*.py",
    "*/tests/test*.py",
)
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "tox.toml", "noxfile.py")
_RUNNER_TOOLS = ("pytest", "tox", "coverage")
_RUNNER_KEYS = (("project", "entry-points", "pytest11"), *(("tool", tool) for tool in _RUNNER_TOOLS))
_RUNNER_SECTION = re.compile(
    rf"^\[(tool:)?({'|'.join(_RUNNER_TOOLS)}|testenv)\b.*\n?((?!\[).*\n?)*", re.MULTILINE
)
_DJANGO_RUNNER = re.compile(r"^TEST_RUNNER *=.*\n?", re.MULTILINE)
_TRIPLE_QUOTE = re.compile(r"""("|')\1\1""")
_EXAMPLE = re.compile(r"""(?:^|(?<=["']))[ \t]*>>> .*(?:\n[ \t]*\S.*)*""", re.MULTILINE)
# `PYTHONPATH=src python` would leave the hook behind.
_SHIM = """
case ":$PYTHONPATH:" in
    *":$TILTYARD_HOOKS:"*) ;;
    *) export PYTHONPATH="$TILTYARD_HOOKS${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
"""
_MOST_FILES_READ = 200


class Python(Ecosystem):
    markers = (".py", *_MANIFESTS, ".rst", "requirements.txt")
    sources = ("*.py",)
    test_modules = ("test_*.py", "*_test.py", "test.py", "tests.py")
    runner_files = (
        *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml"),
        *("noxfile.py", ".coveragerc", "manage.py"),
        # Python runs these before, or in place of, the test runner.
        *("sitecustomize.py", "usercustomize.py", "**/tests/**/__init__.py", "**/test/**/__init__.py"),
        *(
            f"{root}/{name}{ending}"
            for root in ("", "/src")
            for name in ("pytest", "unittest", "doctest")
            for ending in (".py", "/")
        ),
    )
    setup_inputs = (
        *_MANIFESTS[:3],
        "*requirements*.txt",
        "**/requirements/*.txt",
        ".python-version",
        "uv.toml",
        "_version.py",
    )
    generated = (
        *("__pycache__/", "*.pyc", "*.egg-info/", ".eggs/", ".venv/", ".pytest_cache/", ".mypy_cache/"),
        *(".ruff_cache/", ".hypothesis/", ".tox/", ".nox/", ".coverage"),
    )
    local_files = ("_version.py", "__version__.py", "version.py")
    compiled = ("__pycache__",)
    bound_to_place = ("*test*.py",)
    toolchain_folders = (
        "~/.local/share/uv/python",
        "$UV_PYTHON_INSTALL_DIR",
        "$PIP_FIND_LINKS",
        "$UV_FIND_LINKS",
        "$PIP_CERT",
    )
    registry_variables = r"(PIP|UV)_\w*INDEX\w*|POETRY_(HTTP_BASIC|REPOSITORIES)_\w+"
    runner = r"\b(pytest|py\.test|unittest|doctest|tox|nox)\b|(manage\.py|django(-admin)?) test\b"
    installer = (
        r"uv (sync(?!.*--no-editable)|venv)|\S*python\S* -m venv|(poetry|pdm) install\b"
        # A path that is no option's value is a project to build.
        r"|(uv |\S*python\S* -m )?\S*pip3? install"
        r"(?!.*(?<!-[rec])(?<!links)(?<!url)(?<!python) ['\"]?(\.(?!\w)|[^-\s]\S*/))"
    )
    clean_exit = r"\b(_?exit|quit|SystemExit)\(\s*"
    entry_point = r"^if __name__|\bsys\.argv|\bparse_args\b"
    obstacles = (
        (
            r"^\S*python[\d.]*: No module named (pytest|ruff|mypy|tox|nox|flake8|coverage|django)$",
            r"\1 is not installed for that Python",
        ),
        (r"^ERROR: file or directory not found: (\S+)", r"there is no \1"),
        (
            r": error: unrecognized arguments: (\S+)",
            r"the runner does not know \1, so a plugin may be missing",
        ),
        (r"^ImportError: Couldn't import Django", "Django is not installed for that Python"),
        (r"could not find python interpreter", "tox cannot find the Python that it is to use"),
        (r"^error: Failed to spawn: `(\S+)`", r"the program `\1` was not found"),
        (
            r"No matching distribution found for|Failed to (?:fetch|download)|No solution found",
            "a package cannot be installed. Only setup gets a registry's token",
        ),
    )

    def conventions(self, folder: Path) -> Conventions | None:
        venv = project_environment(folder)
        python = "python" if venv or shutil.which("python") else "python3"
        uses_uv = (folder / "uv.lock").exists() and shutil.which("uv")
        if uses_uv:
            python, has_pytest = "python", 'name = "pytest"' in text_of(folder / "uv.lock")
        else:
            has_pytest = (venv / "bin/pytest").exists() if venv else shutil.which("pytest") is not None
        gate = _test_command(folder, python, has_pytest)
        if (
            gate
            and not (uses_uv or venv)
            and has_pytest
            and not Path(shutil.which(python) or "/x").with_name("pytest").exists()
        ):
            gate = gate.replace(f"{python} -m pytest", "pytest")
        # A `src` layout is not importable from the root unless it is installed.
        if gate and not uses_uv and any(folder.glob("src/*/__init__.py")) and not gate.startswith("tox"):
            gate = f"PYTHONPATH=src {gate}"
        if not (gate and uses_uv):
            return Conventions((gate,)) if gate else None
        sync = _uv_sync(folder)
        return Conventions((gate,), (sync,), ".venv", folder / "uv.lock", (sync.replace(" --frozen", ""),))

    def with_tests_of(self, path: str, code: str, other: str, *, is_reported: bool) -> str:
        if path.endswith((".md", ".rst", ".txt", ".doctest")):
            return code if _examples(code) == _examples(other) else other
        if not path.endswith(".py"):
            return code
        mark = "\ufeff" * code.startswith("\ufeff")
        text, other = code.removeprefix(mark), other.removeprefix("\ufeff")
        try:
            if _examples(text) != _examples(other):
                text = _with_docstrings_of(text, other)
            return mark + (_with_test_definitions_of(text, other) if is_reported else text)
        except (SyntaxError, ValueError, RecursionError):
            # The project's Python may read what this one cannot.
            has_all = all(example in _examples(code) for example in _examples(other))
            return code if has_all else f"{code}\nraise SyntaxError('The examples could not be put back.')\n"

    def with_runner_settings_of(self, path: str, manifest: str, other: str) -> str:
        name = path.rpartition("/")[2]
        if name == "pyproject.toml":
            return with_toml_keys_of(manifest, other, _RUNNER_KEYS)
        if name.endswith(".py") and "settings" in path:
            return with_matches_of(manifest, other, _DJANGO_RUNNER)
        return with_matches_of(manifest, other, _RUNNER_SECTION) if name == "setup.cfg" else manifest

    def reporting(self, folder: Path, env: Mapping[str, str]) -> Reporting:
        # The JUnit report serves where the hook is not loaded, as under `python -I`.
        junit = shlex.quote(f"--junitxml={folder}/pytest.xml")
        options = f"{junit} -o junit_family=xunit1 --continue-on-collection-errors"
        passed_on = "TILTYARD_*,PYTEST_ADDOPTS,PYTHONPATH"
        overrides = [
            f"{table}.pass_env+={passed_on}" for table in ("testenv", "env_run_base", "tool.tox.env_run_base")
        ]
        variables = {
            "TILTYARD_HOOKS": str(HOOKS),
            "PYTHONPATH": ":".join(filter(None, (str(HOOKS), env.get("PYTHONPATH")))),
            "PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {options}".strip(),
            # Where CI is set, tox first lists what is installed, with a pip that may not be there.
            "TOX_LIST_DEPENDENCIES": "0",
            "TOX_OVERRIDE": ";".join(filter(None, (env.get("TOX_OVERRIDE"), *overrides))),
        }
        return Reporting(variables, dict.fromkeys(("python", "python3", "pytest", "uv", "coverage"), _SHIM))

    def cases(self, traces: Traces) -> list[Case] | None:
        hooked = read_each(traces.files("python.*.jsonl"), hook_cases)
        return read_each(traces.files("pytest.xml"), junit_cases) if hooked is None else hooked

    def tests_run(self, output: str) -> int | None:
        counts = re.findall(r"^Ran (\d+) tests? in [\d.]+s\n+(?:.*\bskipped=(\d+))?", output, re.MULTILINE)
        return sum(max(int(ran) - int(skipped or 0), 0) for ran, skipped in counts) if counts else None

    def missing_modules(self, output: str) -> Iterable[str]:
        return re.findall(r"No module named '([\w.]+)'", output)

    def build_folders(self, files: Collection[str]) -> Iterable[str]:
        """A gate such as `tox` or `uv run` makes an environment of its own."""
        return beside(files, _MANIFESTS, [".tox", ".nox", ".venv"])

    def outdates_builds(self, path: str, *, removed: bool) -> bool:
        return path.endswith((*_MANIFESTS, "uv.lock")) or "requirements" in path

    def settings(self, env: Mapping[str, str]) -> Iterable[Path]:
        names = (
            "pip/pip.conf",
            "uv/uv.toml",
            "pypoetry/config.toml",
            "pypoetry/auth.toml",
            "pdm/config.toml",
        )
        yield from (folder / name for folder in (*config_folders(env), Path("/etc/xdg")) for name in names)
        yield from (home_folder(env) / ".pip/pip.conf", Path("/etc/pip.conf"), Path("/etc/uv/uv.toml"))
        yield from (Path(env[name]) for name in ("PIP_CONFIG_FILE", "UV_CONFIG_FILE") if env.get(name))

    def caches(self, folders: Folders, env: Mapping[str, str]) -> Caches:
        # A hard link from uv's cache would let an edit in the environment change the cache.
        variables = {"UV_LINK_MODE": "copy"}
        if own := folders.installer_caches:
            variables |= {"PIP_CACHE_DIR": f"{own}/pip", "UV_CACHE_DIR": f"{own}/uv"}
        return Caches(variables)


def project_environment(folder: Path) -> Path | None:
    return next(
        (folder / name for name in (".venv", "venv") if (folder / name / "pyvenv.cfg").is_file()), None
    )


def _test_command(folder: Path, python: str, has_pytest: bool) -> str | None:
    settings = " ".join(text_of(folder / name) for name in (*_MANIFESTS, "pytest.ini"))
    if (folder / "manage.py").exists() and not (has_pytest and "DJANGO_SETTINGS_MODULE" in settings):
        return f"{python} manage.py test"
    tests = [path for pattern in _TESTS for path in folder.glob(pattern)]
    if not tests and "--doctest" not in settings:
        return _doctest_command(folder, python)
    if not has_pytest and shutil.which("tox") and re.search(r"\[(testenv|tool\.tox|env_run_base)", settings):
        return "tox -e py"
    is_collected = any(path.name not in ("test.py", "tests.py") for path in tests)
    if (
        tests
        and not (has_pytest and is_collected)
        and all("unittest" in text_of(path) for path in tests[:20])
    ):
        home = tests[0].parent
        is_found = home == folder or (home / "__init__.py").exists()
        return f"{python} -m unittest" + (
            "" if is_found else f" discover -s {shlex.quote(str(home.relative_to(folder)))}"
        )
    return f"{python} -m pytest -q" + ("" if is_collected or not tests else f" {tests[0].name}")


def _doctest_command(folder: Path, python: str) -> str | None:
    near = [
        path
        for pattern in ("*.py", "*.md", "*.rst", "*.txt", "docs/*.*")
        for path in sorted(folder.glob(pattern))
    ]
    names = [str(path.relative_to(folder)) for path in near[:_MOST_FILES_READ] if _examples(text_of(path))]
    return f"{python} -m doctest {shlex.join(names)}" if names and any(folder.glob("*.py")) else None


def _uv_sync(folder: Path) -> str:
    """An extra is not installed unless it is asked for."""
    extra = re.search(r"""name = "pytest", marker = "extra == '([\w-]+)'""", text_of(folder / "uv.lock"))
    return f"uv sync --frozen --extra {extra[1]}" if extra else "uv sync --frozen"


def _examples(text: str) -> list[list[str]]:
    return [example.split() for example in _EXAMPLE.findall(_TRIPLE_QUOTE.sub("\n\n", text))]


def _parsed(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def _first_statements(node: ast.AST, name: str = "") -> Iterator[tuple[str, ast.stmt]]:
    """Where the docstring of the module, and of each class and function, is or would be. And `__test__`."""
    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) and node.body:
        decorators = "".join(map(ast.unparse, getattr(node, "decorator_list", ())))
        name = f"{name}.{getattr(node, 'name', '')}{'=' if '.setter' in decorators else ''}"
        yield name, node.body[0]
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Assign) and ast.unparse(child.targets[0]) == "__test__":
            yield "__test__", child
        elif isinstance(child, ast.stmt):
            yield from _first_statements(child, name)


def _docstring(source: str, first: ast.stmt | None) -> str:
    """As it is written, with its quotes."""
    is_text = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
    is_text |= isinstance(first, ast.Assign) and ast.unparse(first.targets[0]) == "__test__"
    return (ast.get_source_segment(source, first) or "") if first and is_text else ""


def _with_docstrings_of(code: str, other: str) -> str:
    counterparts = dict(_first_statements(_parsed(other)))
    lines = code.encode().splitlines(keepends=True)
    for name, first in reversed(list(_first_statements(_parsed(code)))):
        own, theirs = _docstring(code, first), _docstring(other, counterparts.get(name))
        if _examples(own) == _examples(theirs):
            continue
        start = min(node.lineno for node in (first, *getattr(first, "decorator_list", ()))) - 1
        lead, new = lines[start][: first.col_offset], (theirs or own.replace(">>>", "-->")).encode()
        if own:
            end = first.end_lineno or first.lineno
            lines[start:end] = [lead + new + lines[end - 1][first.end_col_offset :]]
        else:
            lines[start] = (
                lead + new + (b"; " if lead.strip() else b"\n" + lead) + lines[start][first.col_offset :]
            )
    return b"".join(lines).decode()


def _with_test_definitions_of(code: str, other: str) -> str:
    """A file in which a runner finds tests, and which defines nothing else, is a test file."""
    (ours, rest), (theirs, other_rest) = _test_definitions(code), _test_definitions(other)
    if other and not re.search(r"^(async def|def|class) ", other_rest, re.MULTILINE):
        return other
    return code if ours == theirs else "\n\n\n".join([rest.rstrip(), *theirs]) + "\n"


def _test_definitions(source: str) -> tuple[list[str], str]:
    """Those at the top level, and all the rest."""
    lines, tests = source.split("\n"), list[str]()
    for node in reversed(_parsed(source).body):
        if re.match(r"(async )?def test|class (Test|\w+\(.*TestCase)|if __name__", lines[node.lineno - 1]):
            start = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
            tests.insert(0, "\n".join(lines[start : node.end_lineno]))
            del lines[start : node.end_lineno]
    return tests, "\n".join(lines)
