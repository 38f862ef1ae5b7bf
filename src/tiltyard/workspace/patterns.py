"""Gitignore-style path patterns, and the files that are never anyone's work."""

import re
from collections.abc import Iterable
from functools import lru_cache

from pathspec import GitIgnoreSpec

from tiltyard.ecosystems import registry
from tiltyard.errors import UsageError

_LEFT_BY_AGENTS = (
    *(".aider.chat.history.md", ".aider.input.history", ".aider.llm.history", ".aider.tags.cache*/"),
    *("/.claude/settings.local.json", "/.gemini/tmp/", "/.opencode/bun.lock", "/.opencode/package*.json"),
    *("/.opencode/.gitignore", "/.tiltyard/", ".DS_Store", "nohup.out"),
)


def generated_files() -> tuple[str, ...]:
    return (*registry.patterns("generated"), *_LEFT_BY_AGENTS)


def exactly(path: str) -> str:
    """The pattern for this one path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path)


def excluding(patterns: Iterable[str]) -> list[str]:
    """As options of `git ls-files`."""
    return [f"--exclude={pattern}" for pattern in patterns]


def matches(path: str, patterns: Iterable[str]) -> bool:
    return _compiled(tuple(patterns)).match_file(path)


def check_patterns(patterns: Iterable[str]) -> None:
    for pattern in patterns:
        try:
            pattern.encode()
            _compiled((pattern,))
        except (ValueError, re.error) as error:
            fix = "Write it as in .gitignore, such as `tests/` or `*.sql`."
            raise UsageError("bad_pattern", f"{pattern!r} is not a path pattern.", fix) from error


@lru_cache(maxsize=64)
def _compiled(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(
        pattern[1:] if pattern.startswith("./") else pattern for pattern in patterns
    )
