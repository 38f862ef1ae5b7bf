"""The project's own scripts that do a gate's checking, as against the program that is under test."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator

from tiltyard.ecosystems import registry
from tiltyard.records.contract import Gate

ReadFile = Callable[[str], str]
"""A file of the base by its path, or nothing where there is none."""

_CHECK_NAME = re.compile(
    r"(?<![a-z])(run|self|unit|smoke)?(test|check(er)?|verify|validate|gate|lint|spec|assert|ci)s?(?![a-z])",
    re.IGNORECASE,
)
_EXECUTED = re.compile(
    r"(?:^[\t @-]*|[;&|(]\s*|(?:\b(?:python[\d.]*|node|ruby|perl|bash|sh|tsx|run|exec)|PYTHON[)}]?)['\"]?"
    r"\s+(?:-\w+\s+)*)(?=['\"]?([\w./-]+))",
    re.MULTILINE,
)
_HANDS_ON = re.compile(r"\b(rspec|(npm|pnpm|yarn|make) test)\b")
_IN_EACH_PACKAGE = re.compile(r"pnpm -r|--workspaces")
_SHELL_HEADER = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_MAKE = re.compile(r"\bmake\b((?: +[\w.=/-]+)*)")
_MAKE_RULE = re.compile(r"^(\w[\w./-]*) *:(?!=)(.*)\n((?:\t.*\n?)*)", re.MULTILINE)
_PACKAGE_SCRIPT = re.compile(r"\b(?:npm|pnpm|yarn|bun) +(?:-\S+ +)*(?:run +)?([\w:-]+)")


def check_scripts(gate: Gate, read: ReadFile) -> set[str]:
    """Those that the gate runs, itself or through make, a package script or another script.

    A script counts if it is named like a check, or is a shell script that starts a test runner.
    """
    return _follow(gate, read)[0]


def starts_known_runner(gate: Gate, read: ReadFile) -> bool:
    """As far as can be told without running it."""
    commands = _follow(gate, read)[1]
    return bool(gate.junit) or any(_names_runner(each) or _IN_EACH_PACKAGE.search(each) for each in commands)


def _follow(gate: Gate, read: ReadFile) -> tuple[set[str], set[str]]:
    """The check scripts, and all the shell code on the way to them."""

    def located(name: str) -> str:
        return posixpath.normpath(posixpath.join(gate.cwd, name))

    found, waiting, seen = set(), [gate.command], set()
    while waiting:
        if (command := waiting.pop()) in seen:
            continue
        seen.add(command)
        if _MAKE.search(command):
            waiting += _recipes(command, read(located("Makefile")))
        if names := _PACKAGE_SCRIPT.findall(command):
            waiting += _package_scripts(names, read(located("package.json")))
        for word in set(_EXECUTED.findall(command)):
            text = read(located(word)) if re.search(r"\.(ba)?sh$|/[\w-]+$", word) else ""
            is_shell = word.endswith("sh") or _SHELL_HEADER.match(text)
            if _CHECK_NAME.search(word) or (is_shell and (_names_runner(text) or _HANDS_ON.search(text))):
                found |= {located(word), located(f"{word.replace('.', '/')}.py")}
                waiting += [text] if is_shell else []
    return found, seen


def _names_runner(script: str) -> bool:
    return registry.expression("runner").search(re.sub(r"(^|\s)#.*", "", script)) is not None


def _recipes(command: str, makefile: str) -> Iterator[str]:
    """A rule's prerequisites come back as one more call of make."""
    rules = {target: (needs.strip(), recipe) for target, needs, recipe in _MAKE_RULE.findall(makefile)}
    for arguments in _MAKE.findall(command):
        for target in [word for word in arguments.split() if word[0] != "-"] or list(rules)[:1]:
            needs, recipe = rules.get(target, ("", ""))
            yield from (recipe, f"make {needs}" if needs else "")


def _package_scripts(names: list[str], manifest: str) -> list[str]:
    try:
        scripts = json.loads(manifest)["scripts"]
        return [str(scripts[name]) for name in names if name in scripts]
    except (ValueError, LookupError, TypeError):
        return []
