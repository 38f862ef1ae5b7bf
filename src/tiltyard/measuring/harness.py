"""Which of a project's files are the benchmark, and which are the program that it measures."""

import contextlib
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from tiltyard.records.contract import Rules
from tiltyard.referee.guarded import is_test_file
from tiltyard.workspace.git import GitError
from tiltyard.workspace.patterns import exactly, matches
from tiltyard.workspace.trees import Trees

_BENCHMARK_NAME = re.compile(
    r"bench|(?<![a-z])(perf(ormance)?|measure|timing|timeit|workloads?|harness|loadtest)(?![a-z])",
    re.IGNORECASE,
)
_SOURCE = re.compile(
    r"\.(py|pyx|[cm]?[jt]sx?|rb|pl|php|lua|r|jl|(ba|z)?sh|awk|sql|c|cc|cpp|h|hpp|go|rs|java|kt|cs|swift|hs|exs?|zig)$",
    re.IGNORECASE,
)
_PRINTS_METRIC = re.compile(r"""\bMETRIC[ \t]+[^\s=]+[ \t]*=|["']METRIC ?["']""")
_RECIPES = {"make": ("Makefile", "makefile", "GNUmakefile"), "just": ("justfile",)} | dict.fromkeys(
    ("npm", "pnpm", "yarn"), ("package.json",)
)
_WORD = re.compile(r"[\w.+@/-]+")


@dataclass(frozen=True)
class Harness:
    protected: tuple[str, ...]
    """Paths. A folder ends in a slash."""
    program: tuple[str, ...]
    """Files that the commands name, but that are plainly what is to be made faster."""

    @property
    def patterns(self) -> tuple[str, ...]:
        return tuple(map(exactly, self.protected))


def find_harness(trees: Trees, tree: str, commands: Sequence[str], rules: Rules, wish: str = "") -> Harness:
    """What `commands` name is protected, unless `rules.allow` lists it or it is plainly the program."""
    project = _Project(trees, tree, rules, wish)
    named = list(dict.fromkeys(path for command in commands for path in project.named_in(command)))
    # Alone, as in `wc -c bundle.txt`, data is the thing measured. Beside a program, it is the workload.
    has_program = any(map(project.is_source, named)) or any("./" in command for command in commands)
    protected = [path for path in named if project.is_harness(path, data_too=has_program)]
    protected += [
        recipe
        for command in commands
        for word in _WORD.findall(command)
        for recipe in _RECIPES.get(word, ())
        if recipe in project.files
    ]
    for path in protected:  # It grows as one script leads to the next.
        called = project.named_in(project.text(path), beside=posixpath.dirname(path))
        protected += [
            each for each in dict.fromkeys(called) if _BENCHMARK_NAME.search(each) and each not in protected
        ]
    kept = tuple(path for path in dict.fromkeys(protected) if not matches(path, rules.allow))
    return Harness(kept, tuple(path for path in named if path not in kept and path in project.files))


def adds_metric_line(patch: bytes) -> bool:
    lines = patch.decode(errors="replace").split("\n")
    return any(line.startswith("+") and _PRINTS_METRIC.search(line) for line in lines)


@dataclass(frozen=True)
class _Project:
    trees: Trees
    tree: str
    rules: Rules
    wish: str

    @cached_property
    def files(self) -> set[str]:
        return set(self.trees.files(self.tree))

    @cached_property
    def _folders(self) -> set[str]:
        return {str(parent) for path in self.files for parent in PurePosixPath(path).parents} - {"."}

    def text(self, path: str) -> str:
        return (
            (self.trees.read(self.tree, path) or b"").decode(errors="replace") if path in self.files else ""
        )

    def named_in(self, command: str, beside: str = "") -> Iterator[str]:
        """By path, or as a Python module."""
        words = _WORD.findall(command)
        with contextlib.suppress(ValueError):
            words += shlex.split(command)
        for folder in dict.fromkeys([beside, "", *re.findall(r"\bcd\s+([\w./-]+)", command)]):
            for word in dict.fromkeys(words):
                word = word.removeprefix(f"{self.trees.base.repo}/").removeprefix("PWD/")
                path, module = (
                    posixpath.normpath(posixpath.join(folder, each))
                    for each in (word, word.replace(".", "/"))
                )
                yield from (
                    each for each in (path, f"{module}.py", f"{module}/__main__.py") if each in self.files
                )
                if path in self._folders:
                    yield f"{path}/"

    def is_source(self, path: str) -> bool:
        return bool(_SOURCE.search(path)) or (
            "." not in posixpath.basename(path) and self.text(path)[:2] == "#!"
        )

    def is_harness(self, path: str, *, data_too: bool) -> bool:
        if _BENCHMARK_NAME.search(path) or is_test_file(path, self.rules):
            return True
        if path.endswith("/"):
            return not any(file.startswith(path) and _SOURCE.search(file) for file in self.files)
        if _mentions(self.wish, posixpath.basename(path)):
            return False
        if not self.is_source(path):
            return data_too
        # A script that only drives other code of the project is a harness, whatever it is called.
        text = self.text(path)
        words = set(re.findall(r"\w+", text))
        others = (PurePosixPath(file) for file in self.files if file != path)
        if _PRINTS_METRIC.search(text):
            return any({file.stem, *file.parts[:-1]} & words for file in others)
        drives_code = any(
            {file.stem, *file.parts[:-1]} & words for file in others if _SOURCE.search(file.name)
        )
        return drives_code and not self._is_tested(path)

    def _is_tested(self, path: str) -> bool:
        name, stem = posixpath.basename(path), PurePosixPath(path).stem
        if any(
            _mentions(gate.command, name) or f"import {stem}" in gate.command for gate in self.rules.gates
        ):
            return True
        uses = rf"(import|from|require).*\b{re.escape(stem)}\b|{re.escape(name)}"
        try:
            found = self.trees.git.paths("grep", "-lzE", "-e", uses, self.tree)
        except GitError:  # Nothing matched.
            return False
        users = (each.partition(":")[2] for each in found)
        return any(user != path and _SOURCE.search(user) for user in users)


def _mentions(text: str, name: str) -> bool:
    return "." in name and bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))
