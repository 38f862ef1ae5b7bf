"""Manifests hold dependencies, which a worker may change, beside runner settings, which it may not."""

import json
import re
import tomllib
from collections.abc import Callable
from typing import Any

_RUNNER_KEYS = ("jest", "vitest", "mocha", "ava", "tap", "c8", "nyc")
_CHECK_SCRIPT = re.compile(r"test|check|lint|verify|spec|e2e|^(pre|post)?ci\b")
_RUNNER_TOOLS = ("pytest", "tox", "coverage")
_RUNNER_SECTION = re.compile(
    rf"^\[+(tool[.:])?({'|'.join(_RUNNER_TOOLS)}|testenv)\b.*\n?((?!\[).*\n?)*", re.MULTILINE
)


def is_manifest(path: str) -> bool:
    return _name(path) in _RUNNER_PARTS


def with_base_runner_settings(path: str, candidate: bytes | None, base: bytes | None) -> bytes | None:
    """The candidate's manifest with the base's runner settings. None stands for a file that is absent."""
    runner_part = _RUNNER_PARTS[_name(path)]
    try:
        ours, theirs = ((content or b"").decode("utf-8-sig") for content in (base, candidate))
        if runner_part(theirs) == runner_part(ours):
            return candidate
        graft = _graft_keys if _name(path) == "package.json" else _graft_sections
        grafted = graft(theirs, ours)
        return grafted.encode() if candidate and runner_part(grafted) == runner_part(ours) else base
    except (ValueError, AttributeError, TypeError, RecursionError):
        return base


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _package_json(text: str) -> dict[str, Any]:
    package = json.loads(text or "{}")
    scripts = {name: line for name, line in package.get("scripts", {}).items() if _CHECK_SCRIPT.search(name)}
    return {"scripts": scripts, **{key: package[key] for key in _RUNNER_KEYS if key in package}}


def _pyproject(text: str) -> list[Any]:
    tables = tomllib.loads(text)
    plugins = tables.get("project", {}).get("entry-points", {}).get("pytest11")
    return [plugins, *(tables.get("tool", {}).get(tool) for tool in _RUNNER_TOOLS)]


def _sections(text: str) -> list[str]:
    return [section[0].strip() for section in _RUNNER_SECTION.finditer(text)]


def _graft_keys(candidate: str, base: str) -> str:
    package, settings = json.loads(candidate or "{}"), _package_json(base)
    scripts = {
        name: line for name, line in package.get("scripts", {}).items() if not _CHECK_SCRIPT.search(name)
    }
    rest = {key: value for key, value in package.items() if key not in _RUNNER_KEYS}
    return json.dumps({**rest, **settings, "scripts": scripts | settings["scripts"]}, indent=2)


def _graft_sections(candidate: str, base: str) -> str:
    return "\n\n".join([_RUNNER_SECTION.sub("", candidate), *_sections(base)]) + "\n"


_RUNNER_PARTS: dict[str, Callable[[str], object]] = {
    "package.json": _package_json,
    "pyproject.toml": _pyproject,
    "setup.cfg": _sections,
}
