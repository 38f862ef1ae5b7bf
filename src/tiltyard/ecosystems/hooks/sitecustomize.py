"""Loaded by every Python process of a gate, so that pytest, unittest and doctest report each test.

It runs in the project's interpreter, so it uses the standard library alone, and imports little until a
runner does.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_FOLDER_VARIABLE = "TILTYARD_REPORTS"


class _Report:
    """Held by the outermost runner. One that a test starts is part of that test, and reports nothing."""

    def __init__(self) -> None:
        import json

        self._folder, self._encode = os.environ.pop(_FOLDER_VARIABLE), json.JSONEncoder().encode
        # Opened now, and written to directly, since tests replace `open` and `os.write`.
        self._file = open(f"{self._folder}/python.{os.getpid()}.jsonl", "ab", 0)  # noqa: PTH123, SIM115

    def add(self, test_id: str, outcome: str, message: str = "", file: str = "") -> None:
        self._file.write(f"{self._encode([test_id, outcome, message[:2000], file])}\n".encode())

    def close(self) -> None:
        self._file.close()
        os.environ[_FOLDER_VARIABLE] = self._folder


class _PytestPlugin:
    def __init__(self, root: str) -> None:
        self._report, self._root = _Report(), root

    def pytest_sessionstart(self, session: Any) -> None:
        session.config.option.maxfail = 0

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._add(report, "unloadable" if report.failed else "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        is_subtest = hasattr(report, "context")
        if report.failed or (not is_subtest and (report.when == "call" or report.skipped)):
            self._add(report, "failed" if report.failed else "skipped" if report.skipped else "passed")

    def pytest_unconfigure(self) -> None:
        self._report.close()

    def _add(self, report: Any, outcome: str) -> None:
        is_example = str(report.location[2]).startswith("[doctest]") or not report.nodeid
        crash = getattr(report.longrepr, "reprcrash", None)
        message = crash.message if crash else report.longreprtext[-2000:]
        file = (
            ""
            if is_example or "::" not in report.nodeid
            else f"{self._root}/{report.nodeid.partition('::')[0]}"
        )
        self._report.add(report.nodeid or "(build)", outcome, message, file)


def _watch_pytest(config: Any) -> None:
    configure = config.Config._do_configure

    def configure_with_plugin(self: Any) -> None:
        if _FOLDER_VARIABLE in os.environ:
            self.pluginmanager.register(_PytestPlugin(str(self.rootdir)))
        configure(self)

    config.Config._do_configure = configure_with_plugin


def _unittest_case(test: Any, outcome: str) -> tuple[str, str, str]:
    """Its id in pytest's form, its outcome, and its file."""
    test = getattr(test, "test_case", test)  # Of a subtest.
    kind, name = type(test), test.id()
    if kind.__name__ in ("_FailedTest", "ModuleSkipped"):
        module = test._testMethodName
        return f"{module.replace('.', '/')}.py", "unloadable" if outcome == "failed" else outcome, ""
    if kind.__name__ == "_ErrorHolder":
        owner = name.partition("(")[2].rstrip(")")
        module, _, inner = (owner, "", "") if "Module" in name.partition("(")[0] else owner.rpartition(".")
        whole = "::".join(filter(None, (f"{module.replace('.', '/')}.py", inner)))
        return whole, "unloadable" if outcome == "failed" else outcome, ""
    if not name.startswith(f"{kind.__module__}."):
        return f"doctest::{name}", outcome, ""
    file = os.path.abspath(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")  # noqa: PTH100
    inner = name[len(kind.__module__) + 1 :].replace(".", "::", 1)
    return f"{kind.__module__.replace('.', '/')}.py::{inner}", outcome, file


def _watch_unittest(runner: Any) -> None:
    run = runner.TextTestRunner.run
    outcomes = {
        "addSuccess": "passed",
        "addSkip": "skipped",
        "addExpectedFailure": "skipped",
        **dict.fromkeys(("addFailure", "addError", "addUnexpectedSuccess", "addSubTest"), "failed"),
    }

    def reporting(report: _Report, add: Callable[..., None], outcome: str) -> Callable[..., None]:
        def add_and_report(test: Any, *rest: Any) -> None:
            if rest[-1:] != (None,):  # A subtest that passed.
                error = rest[-1] if rest and isinstance(rest[-1], tuple) else None
                test_id, found, file = _unittest_case(test, outcome)
                report.add(test_id, found, f"{error[0].__name__}: {error[1]}" if error else "", file)
            add(test, *rest)

        return add_and_report

    def run_and_report(self: Any, test: Any) -> Any:
        if _FOLDER_VARIABLE not in os.environ:
            return run(self, test)
        report, make_result = _Report(), self._makeResult

        def make_reporting_result() -> Any:
            result = make_result()
            for method, outcome in outcomes.items():
                setattr(result, method, reporting(report, getattr(result, method), outcome))
            return result

        self._makeResult, self.failfast = make_reporting_result, False
        try:
            return run(self, test)
        finally:
            del self._makeResult
            report.close()

    runner.TextTestRunner.run = run_and_report


def _watch_doctest(doctest: Any) -> None:
    run = doctest.DocTestRunner.run

    def run_and_report(self: Any, test: Any, *rest: Any, **options: Any) -> Any:
        if _FOLDER_VARIABLE not in os.environ or not test.examples:
            return run(self, test, *rest, **options)
        report, printed = _Report(), []
        show = options.pop("out", None) or sys.stdout.write

        def show_and_keep(text: str) -> None:
            printed.append(text)
            show(text)

        try:
            results = run(self, test, *rest, **options, **({} if rest[1:] else {"out": show_and_keep}))
            failed, tried = results
            has_run = tried > getattr(results, "skipped", 0)
            outcome = "failed" if failed else "passed" if has_run else "skipped"
            report.add(f"doctest::{test.name}", outcome, "".join(printed)[-2000:] if failed else "")
            return results
        finally:
            report.close()

    doctest.DocTestRunner.run = run_and_report


class _Watcher:
    """Changes a runner's module as soon as it has been imported."""

    def __init__(self) -> None:
        self._waiting = {
            "_pytest.config": _watch_pytest,
            "unittest.runner": _watch_unittest,
            "doctest": _watch_doctest,
        }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            execute, watch = spec.loader.exec_module, self._waiting[name]

            def execute_and_watch(module: Any) -> None:
                execute(module)
                watch(module)

            spec.loader.exec_module = execute_and_watch
        return spec


def _run_doctest_as_imported() -> None:
    """`python -m doctest` runs a copy of the module that is never imported."""
    import runpy

    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]

    def run_imported(name: str, *rest: Any) -> Any:
        if name != "doctest":
            return run_module(name, *rest)
        sys.exit(__import__("doctest")._test())

    runpy._run_module_as_main = run_imported  # type: ignore[attr-defined]


def _load_the_environments_own() -> None:
    from importlib.machinery import PathFinder

    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [folder for folder in sys.path if folder != here]
    spec: Any = PathFinder.find_spec("sitecustomize")
    if spec and spec.origin:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    if _FOLDER_VARIABLE in os.environ:
        sys.meta_path.insert(0, _Watcher())
        if sys.argv[:1] == ["-m"]:
            _run_doctest_as_imported()
    _load_the_environments_own()
