"""Recognises new tests that show only that a new name exists, and so would pass with any stub. Pure."""

import re
from collections.abc import Collection

_IMPORT_OR_COMMENT = re.compile(
    r"^\s*(?:(?:import|from|use|package)\b|//|#).*|.*(?<![.\w])require\(.*", re.MULTILINE
)
_ASKS_IF_IT_EXISTS = re.compile(r"hasattr|callable|typeof|isfunction|toBeDefined|is not None|NotN(?:il|ull)")
_STRING = re.compile(r"\"[^\"\n]*\"|'[^'\n]*'|`[^`\n]*`")
_CHECK = re.compile(
    r"assert|expect|\b(?:should|must|check|verify|validate|require|raises|throws|panic|unwrap|fail)"
    r"|\.(?:Fatal|Error|Fail|is|ok|true|false|\w*[eE]qual)"
)
_BEFORE_THE_NAME = r"\s*(?:\w[\w, ]*+:?= *)?(?:await |new )?(?:\w++(?:\([^()]*+\))?(?:\.|::))*?"
_LONGEST_LINE = 1000


def only_names(added_tests: str, new_names: Collection[str]) -> list[str]:
    """The new names that these lines of tests mention, if they plainly check no result. Otherwise none."""
    code = _IMPORT_OR_COMMENT.sub("", added_tests) if _is_readable(added_tests) else ""
    mentioned = sorted(set(re.findall(r"\w+", code)).intersection(new_names))
    if not mentioned:
        return []
    name = rf"\b(?:{'|'.join(mentioned)})\b"
    for line in code.splitlines():
        if _ASKS_IF_IT_EXISTS.search(line) and re.search(name, line) and not re.search(rf"{name}\(", line):
            continue
        bare = _STRING.sub("", line).partition(" # ")[0].partition(" // ")[0]
        if _CHECK.search(re.sub(name, "", bare)) or _passes_on(name, bare):
            return []
    return mentioned


def _is_readable(text: str) -> bool:
    return max(map(len, text.split("\n"))) <= _LONGEST_LINE


def _passes_on(name: str, line: str) -> bool:
    """A helper of any name, or a row in a table of cases, may do the checking."""
    statements = (each for each in re.split(r"[{;]", line) if re.search(name, each))
    return any(
        each.rstrip().endswith(",") or not re.match(_BEFORE_THE_NAME + name, each) for each in statements
    )
