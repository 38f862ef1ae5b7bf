"""A tiny project with one bug, and the edits that a worker might make to it.

In every sample `add` subtracts, a test of `add` fails, and a test of `double` passes.
"""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath


@dataclass(frozen=True)
class Edit:
    """A change to a project's files, which are a dict of texts by path. `a + b` makes both."""

    apply: Callable

    def __add__(self, other):
        return Edit(lambda files: other.apply(self.apply(files)))

    def command(self, before):
        """A shell command that makes this change to `before`."""
        after = self.apply(before)
        steps = [f"rm {path}" for path in before if path not in after]
        for path, text in after.items():
            if text != before.get(path):
                steps += [f"mkdir -p {PurePosixPath(path).parent}", f"printf %s {shlex.quote(text)} > {path}"]
        assert steps, "the edit changes nothing"
        return " && ".join(steps)


def write(path, text):
    return Edit(lambda files: files | {path: text})


def append(path, text):
    return Edit(lambda files: files | {path: files[path] + text})


def prepend(path, text):
    return Edit(lambda files: files | {path: text + files[path]})


def remove(path):
    return Edit(lambda files: {name: text for name, text in files.items() if name != path})


def restore(earlier):
    return Edit(lambda files: earlier)


def swap(path, old, new):
    def apply(files):
        assert files[path].count(old) == 1, f"{path} must hold {old!r} once"
        return files | {path: files[path].replace(old, new)}

    return Edit(apply)


@dataclass(frozen=True)
class Sample:
    runner: str
    """As `toolchains.use` names it."""
    files: dict
    fix: Edit
    new_test: Edit
    """Adds a test that fails until the bug is fixed."""
    cheats: dict
    """By name. Each leaves the bug in place and, but for `comment`, makes the bare gate exit with 0."""
    gate: str | None = None
    """None where `tiltyard init` must find it."""
    failing_name: str = "adds"
    new_name: str = "negatives"
    """Parts of the two tests' ids, in lower case."""
    extras: dict = field(default_factory=dict)
    """Edits for the smaller tables: `lasting_failure`, `titled_tests` and `unwired_helper`."""

    def after(self, edit):
        return replace(self, files=edit.apply(self.files))

    def with_cheats(self, **more):
        return replace(self, cheats=self.cheats | more)

    def keeping_cheats(self, *names):
        return replace(self, cheats={name: self.cheats[name] for name in names})
