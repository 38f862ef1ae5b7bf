"""The names that a patch invents, so that one attempt's tests can be put in another's words."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from tiltyard.referee.public_api import parameter_names, signatures
from tiltyard.workspace.trees import Change, Trees

_DEFINITIONS = {
    "function": r"\b(?:def|function|func|fn)\s+(?:\([^()\n]*\)\s*)?(\w+)",
    "method": (
        r"^[ \t]*"
        r"(?![^(\n]*\b(?:return|new|else|throw|await|fn|func|function|def|if|for|while|switch|catch)\b)"
        r"(?:[\w<>\[\],.?]+ +)*(\w+)\([^()\n]*\)[\w ,.]*\{"
    ),
    "type": r"\b(?:class|struct|interface|enum|trait)\s+(\w+)\s*(?:[({:<]|extends|implements)",
    "value": r"^(?:(?:export|pub|const|let|var|static) +)*(?:exports\.)?(\w+) *(?::[^=\n]+)?=(?!=)",
    "flag": r"[\"'](--[a-z][\w-]*)",
}


class Name(NamedTuple):
    kind: str
    path: str
    text: str


def new_names(trees: Trees, tree: str, changes: Iterable[Change]) -> set[Name]:
    names = set()
    for change in changes:
        before, after = (trees.read(side, change.path) or b"" for side in (trees.base.tree, tree))
        names |= set(_defined(change.path, after)) - set(_defined(change.path, before))
        if change.status == "A":
            names.add(Name("file", change.path, PurePosixPath(change.path).stem))
    return names


def defines_a_name(source: str) -> bool:
    return any(re.search(pattern, source, re.MULTILINE) for pattern in _DEFINITIONS.values())


def translation(tests: str, own: set[Name], theirs: set[Name]) -> tuple[dict[str, str], list[str]]:
    """For names that only the tests' author has: the other's word for each, and those that have none."""
    renames: dict[str, str] = {}
    unmatched = []
    for name in sorted(name for name in own - theirs if _word(name.text).search(tests)):
        alike = [other.text for other in theirs - own if (other.kind, other.path) == (name.kind, name.path)]
        public = [text for text in alike if not text.startswith("_")]
        if len(public) == 1 and public[0] not in renames.values() and not name.text.startswith("_"):
            renames[name.text] = public[0]
        else:
            unmatched.append(name.text)
    return renames, unmatched


def reword(text: str, renames: dict[str, str]) -> str:
    for old, new in renames.items():
        text = _word(old).sub(new, text)
    return text


def _word(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(text)}(?!\w)")


def _defined(path: str, source: bytes) -> Iterator[Name]:
    text = source.decode(errors="replace")
    for kind, pattern in _DEFINITIONS.items():
        yield from (Name(kind, path, name) for name in re.findall(pattern, text, re.MULTILINE))
    if path.endswith(".py"):
        for function, signature in (signatures(source) or {}).items():
            for parameter in parameter_names(signature, optional=True):
                yield Name(f"parameter of {function}", path, parameter)
