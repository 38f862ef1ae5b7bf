"""Which of a patch's changes touch the things that judge it."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from tiltyard.config.project import CONFIG_NAME
from tiltyard.records.contract import Gate, Rules
from tiltyard.referee.manifests import is_manifest, with_base_runner_settings
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.trees import Change, Trees

TEST_MODULES = (
    *("test_*.py", "*_test.py", "test.py", "tests.py", "*.test.*", "*.spec.*", "*_test.go", "*_spec.rb"),
    *("*_test.rb", "*Test.java", "*Tests.cs", "*Test.php", "*_test.exs", "*_test.sh", "test_*.sh", "*.bats"),
)
TEST_FILES = (
    *TEST_MODULES,
    *("tests/", "test/", "__tests__/", "spec/", "testdata/", "__snapshots__/", "__mocks__/", "*.snap"),
    *("snapshots/", "golden/", "*.golden", "*.approved.*"),
)
RUNNER_FILES = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml"),
    *("noxfile.py", ".coveragerc", "Makefile", "makefile", "GNUmakefile", "*.mk", "justfile", ".rspec"),
    *("jest.config.*", "jest.setup.*", "vitest.config.*", "vitest.setup.*", "vitest.workspace.*"),
    *("vite.config.*", "playwright.config.*", ".mocharc*", ".npmrc", "phpunit.xml*", "/.cargo/config*"),
    # Python runs these before, or in place of, the test runner.
    *("sitecustomize.py", "usercustomize.py", "/pytest.py", "/pytest/", "/unittest.py", "/unittest/"),
    *("/src/pytest.py", "/src/pytest/", "**/tests/**/__init__.py", "**/test/**/__init__.py"),
)
_CHECK_NAME = re.compile(r"test|check|verif|valid|gate|lint|spec|assert|\bci\b", re.IGNORECASE)
_EXECUTED = re.compile(
    r"(?:^|[;&|(]\s*|\b(?:python[\d.]*|node|ruby|perl|bash|sh|tsx|run)['\"]?\s+(?:-\w+\s+)*)(?=([\w./-]+))"
)


@dataclass(frozen=True)
class Guarded:
    edits: tuple[str, ...]
    """Existing tests that were changed or removed, and any change to the runner's settings."""
    new_tests: tuple[str, ...]
    base_tests_tree: str
    """The candidate's code under the base's tests and runner settings."""
    base_code_tree: str
    """The base's code under the candidate's tests."""


def protected_edits(changes: Sequence[Change], rules: Rules) -> tuple[str, ...]:
    protected = [change.path for change in changes if matches(change.path, rules.protect)]
    settings = [change.path for change in changes if change.path.lower() == CONFIG_NAME]
    return tuple(dict.fromkeys([*protected, *settings]))


def is_test_file(path: str, rules: Rules) -> bool:
    return matches(path, (*TEST_FILES, *rules.guard))


def find_guarded(
    trees: Trees, tree: str, changes: Sequence[Change], rules: Rules, frozen: Collection[str] = ()
) -> Guarded:
    scripts = {script for gate in rules.gates for script in _check_scripts(gate)}
    tests = [each for each in changes if is_test_file(each.path, rules) or each.path in scripts]
    edits, new_tests, grafts = [], [], {}
    for change in changes:
        if change.path in frozen or matches(change.path, rules.allow):
            continue
        if matches(change.path, RUNNER_FILES) or (change in tests and change.status != "A"):
            edits.append(change.path)
        elif change.status == "A" and matches(change.path, TEST_MODULES):
            new_tests.append(change.path)
        elif is_manifest(change.path):
            own, base = trees.read(tree, change.path), trees.read(trees.base.tree, change.path)
            if (grafted := with_base_runner_settings(change.path, own, base)) != own:
                edits.append(change.path)
                if grafted is not None and grafted != base:
                    grafts[change.path] = replace(change, blob=trees.write(grafted))
    undone = {*edits, *new_tests} - set(grafts)
    kept = [grafts.get(change.path, change) for change in changes if change.path not in undone]
    return Guarded(
        edits=tuple(edits),
        new_tests=tuple(new_tests),
        base_tests_tree=trees.with_changes(trees.base.tree, kept) if edits or new_tests else tree,
        base_code_tree=trees.with_changes(trees.base.tree, tests) if tests else trees.base.tree,
    )


def _check_scripts(gate: Gate) -> Iterator[str]:
    """Scripts that a gate runs and that are named like checks. Any other may be the program under test."""
    for word in _EXECUTED.findall(gate.command):
        if _CHECK_NAME.search(word):
            for path in (word, f"{word.replace('.', '/')}.py"):
                yield posixpath.normpath(posixpath.join(gate.cwd, path))
