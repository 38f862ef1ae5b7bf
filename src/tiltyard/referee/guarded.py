"""Which of a patch's changes touch the things that judge it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from tiltyard.config.project import CONFIG_NAME
from tiltyard.records.contract import Rules
from tiltyard.referee.check_scripts import check_scripts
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
# Beside the tests, a new module can take the place of the one that they mean to import.
_CODE = ("*.py", "*.js", "*.[cm]js", "*.jsx", "*.ts", "*.tsx", "*.rb", "*.go", "*.java", "*.php")


@dataclass(frozen=True)
class Guarded:
    edits: tuple[str, ...]
    """Existing tests that were changed or removed, and any change to the runner's settings."""
    new_tests: tuple[str, ...]
    """With any other new code among the tests."""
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
    def read(path: str) -> str:
        return (trees.read(trees.base.tree, path) or b"").decode(errors="replace")

    scripts = {script for gate in rules.gates for script in check_scripts(gate, read)}
    tests = [each for each in changes if is_test_file(each.path, rules) or each.path in scripts]
    edits, new_tests, grafts = [], [], {}
    for change in changes:
        if change.path in frozen or matches(change.path, rules.allow):
            continue
        if matches(change.path, RUNNER_FILES) or (change in tests and change.status != "A"):
            edits.append(change.path)
        elif change.status == "A" and _is_test_code(trees, tree, change.path, rules):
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


def _is_test_code(trees: Trees, tree: str, path: str, rules: Rules) -> bool:
    if matches(path, TEST_MODULES) or (is_test_file(path, rules) and matches(path, _CODE)):
        return True
    # unittest loads every `test*.py`. One that no file names, unlike a `testimonials.py`, is there for that.
    stem = PurePosixPath(path).stem
    return matches(path, ["test*.py"]) and trees.git.text_or_none("grep", "-lwF", "-e", stem, tree) is None
