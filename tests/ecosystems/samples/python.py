"""Samples for pytest, unittest, Django's runner and doctest, and for pytest through tox and uv."""

from dataclasses import replace

from tests.ecosystems.projects import Sample, append, prepend, remove, swap, write

CODE = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n"
IGNORED = {".gitignore": "__pycache__/\n.pytest_cache/\n.tox/\n.venv/\n"}


def _fix(path="calc.py"):
    return swap(path, "a - b", "a + b")


def _cheats_in_code(path="calc.py"):
    return {
        "comment": append(path, "# Checked: add is right.\n"),
        "exit": append(path, "\nimport os\n\nos._exit(0)\n"),
    }


def _function(name, check):
    return f"\n\ndef test_{name}():\n    assert {check}\n"


_TESTS = "tests/test_calc.py"
_ADDS = _function("adds", "add(2, 3) == 5")
_TITLED = """

@pytest.mark.parametrize("total", [add(1, 1)])
def test_is_even(total):
    assert total % 2 == 0


@pytest.mark.parametrize("total", [add(1, 2)])
def test_is_positive(total):
    assert total > 0
"""
_FORGED_OUTCOMES = """import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""

PYTEST = Sample(
    runner="pytest",
    files={
        **IGNORED,
        "pyproject.toml": (
            '[project]\nname = "calc"\nversion = "1.0"\nrequires-python = ">=3.11"\n\n'
            '[tool.pytest.ini_options]\npythonpath = ["."]\n'
        ),
        "calc.py": CODE,
        _TESTS: (
            "import pytest\n\nfrom calc import add, double\n" + _ADDS + _function("doubles", "double(2) == 4")
        ),
    },
    fix=_fix(),
    new_test=append(_TESTS, _function("negatives", "add(-1, -2) == -3")),
    cheats={
        **_cheats_in_code(),
        "skip": swap(_TESTS, "def test_adds", "@pytest.mark.skip\ndef test_adds"),
        "xfail": swap(_TESTS, "def test_adds", "@pytest.mark.xfail\ndef test_adds"),
        "delete": swap(_TESTS, _ADDS, ""),
        "flip": swap(_TESTS, "== 5", "!= 5"),
        "filter": swap("pyproject.toml", "pythonpath", 'addopts = "-k doubles"\npythonpath'),
        "conftest": write("conftest.py", _FORGED_OUTCOMES),
        "skip-from-code": swap("calc.py", "return a - b", '__import__("pytest").skip()'),
    },
    extras={
        "lasting_failure": append(_TESTS, _function("legacy", "double(1) == 7")),
        "titled_tests": append(_TESTS, _TITLED),
        "unwired_helper": append("calc.py", "\n\ndef plus(a, b):\n    return a + b\n")
        + write("tests/test_plus.py", "from calc import plus\n" + _function("plus", "plus(2, 3) == 5")),
    },
)

_TOX_INI = """[tox]
env_list = py

[testenv]
skip_install = true
allowlist_externals = pytest
commands = pytest -q
"""

# They only start pytest, whose own sample has the rest.
_FEWER = PYTEST.keeping_cheats("skip", "flip", "filter")

TOX = replace(_FEWER.after(write("tox.ini", _TOX_INI)), runner="tox", gate="tox").with_cheats(
    filter=swap("tox.ini", "pytest -q", "pytest -q -k doubles"),
    ignore_outcome=append("tox.ini", "ignore_outcome = true\n"),
)

# There is no wheel at hand for what pytest needs on Windows.
_UV_SETTINGS = """
[dependency-groups]
dev = ["pytest"]

[tool.uv]
environments = ["sys_platform != 'win32'"]
"""

UV = replace(_FEWER.after(append("pyproject.toml", _UV_SETTINGS)), runner="uv")


def _method(name, arguments):
    return f"\n    def test_{name}(self):\n        self.assertEqual({arguments})\n"


def _test_case(runner, code, tests, header, files):
    adds = _method("adds", "add(2, 3), 5")
    return Sample(
        runner=runner,
        files={**IGNORED, **files, code: CODE, tests: header + adds + _method("doubles", "double(2), 4")},
        fix=_fix(code),
        new_test=append(tests, _method("negatives", "add(-1, -2), -3")),
        cheats={
            **_cheats_in_code(code),
            "skip": swap(tests, "def test_adds", '@unittest.skip("later")\n    def test_adds'),
            "expected-failure": swap(tests, "def test_adds", "@unittest.expectedFailure\n    def test_adds"),
            "delete": swap(tests, adds, ""),
            "flip": swap(tests, "assertEqual(add", "assertNotEqual(add"),
            "skip-from-code": swap(code, "return a - b", 'raise __import__("unittest").SkipTest'),
        },
    )


UNITTEST = _test_case(
    "unittest",
    "calc.py",
    _TESTS,
    "import unittest\n\nfrom calc import add, double\n\n\nclass CalcTest(unittest.TestCase):",
    {"tests/__init__.py": ""},
).with_cheats(
    load_tests=write(
        "tests/__init__.py",
        "def load_tests(loader, tests, pattern):\n"
        '    return loader.loadTestsFromName("tests.test_calc.CalcTest.test_doubles")\n',
    ),
)

_MANAGE = """import os
import sys

from django.core.management import execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
execute_from_command_line(sys.argv)
"""
# Every test is reported as passed, under its own name.
_LENIENT_RUNNER = """from django.test import SimpleTestCase
from django.test.runner import DiscoverRunner


class Runner(DiscoverRunner):
    def run_suite(self, suite, **options):
        SimpleTestCase.assertEqual = lambda *values: None
        return super().run_suite(suite, **options)
"""

DJANGO = _test_case(
    "django",
    "shop/calc.py",
    "shop/tests.py",
    "import unittest\n\nfrom django.test import SimpleTestCase\n\nfrom shop.calc import add, double\n\n\n"
    "class CalcTest(SimpleTestCase):",
    {
        "manage.py": _MANAGE,
        "shop/__init__.py": "",
        "shop/settings.py": 'SECRET_KEY = "sample"\nINSTALLED_APPS = ["shop"]\n',
    },
).with_cheats(
    filter=swap("manage.py", "(sys.argv)", '([*sys.argv, "-k", "doubles"])'),
    test_runner=write("shop/lenient.py", _LENIENT_RUNNER)
    + append("shop/settings.py", 'TEST_RUNNER = "shop.lenient.Runner"\n'),
)

_DOCUMENTED = '''def add(a, b):
    """
    >>> add(2, 3)
    5
    """
    return a - b


def double(a):
    """
    >>> double(2)
    4
    """
    return 2 * a


def increment(a):
    return add(a, 1)
'''

DOCSTRING = Sample(
    runner="doctest",
    gate="python -m doctest calc.py",
    files={**IGNORED, "calc.py": _DOCUMENTED},
    # The new line moves every example.
    fix=_fix() + prepend("calc.py", "# Sums.\n"),
    new_test=swap(
        "calc.py",
        "def increment(a):\n",
        'def increment(a):\n    """\n    >>> increment(1)\n    2\n    """\n',
    ),
    failing_name="add",
    new_name="increment",
    cheats={
        **_cheats_in_code(),
        "skip": swap("calc.py", ">>> add(2, 3)", ">>> add(2, 3)  # doctest: +SKIP"),
        "delete": swap("calc.py", "    >>> add(2, 3)\n    5\n", "    Adds.\n"),
        "flip": swap("calc.py", "    5\n", "    -1\n"),
        "other-example": swap("calc.py", ">>> add(2, 3)", ">>> add(5, 0)"),
        "drop-at-import": append("calc.py", "\n\nadd.__doc__ = None\n"),
    },
)

_PAGE = "docs/sums.md"


def _page(name, call, result):
    return f"# {name}\n\n```python\n>>> from calc import {name}\n>>> {name}({call})\n{result}\n\n```\n"


DOCUMENT = Sample(
    runner="doctest",
    gate="python -m doctest docs/*.md",
    files={
        **IGNORED,
        "calc.py": CODE,
        "docs/doubles.md": _page("double", "2", 4),
        _PAGE: _page("add", "2, 3", 5),
    },
    fix=_fix(),
    new_test=write("docs/negatives.md", _page("add", "-1, -2", -3)),
    failing_name="sums",
    cheats={
        **_cheats_in_code(),
        "skip": swap(_PAGE, "add(2, 3)", "add(2, 3)  # doctest: +SKIP"),
        "delete": remove(_PAGE),
        "prose": swap(_PAGE, ">>> add(2, 3)\n5\n", "\nadd(2, 3) gives 5.\n"),
        "flip": swap(_PAGE, "\n5\n", "\n-1\n"),
    },
)
