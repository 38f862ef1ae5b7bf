"""Finds the signatures and exports that a hunk writes, by their shape, in any language. Pure."""

import re
from collections.abc import Iterator

from tiltyard.workspace.diffs import Hunk

_MOST_LINES, _MOST_CHARACTERS = 30, 1000
_PARAMETERS = r"\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\)"
_UP_TO_THE_BODY = rf"(?:[^\n({{]|{_PARAMETERS})*+"
_STATEMENTS = "if|elif|else|for|foreach|while|do|switch|case|match|when|try|catch|with|using|lock"
_EXPRESSIONS = "return|throw|new|await|yield|assert|delete"
_TYPE_OR_NAME = rf"(?!(?:{_STATEMENTS}|{_EXPRESSIONS})\b)[\w:<>,\[\]*&~#?]++"
_SHAPES = (
    rf"(?:[\w()]+ ){{0,3}}(?:def|fn|fun|func|function|class)\b{_UP_TO_THE_BODY}",
    # With no keyword, as in C or a JavaScript method, the body that follows tells it from a call.
    rf"(?:{_TYPE_OR_NAME}\s*+)++{_PARAMETERS}[^\n={{;]*+\s*+(?:\{{|=>)",
    # In a header or an interface there is no body, so the type before its name does.
    rf"(?:{_TYPE_OR_NAME} *+){{2,}}+{_PARAMETERS}[\w ]*+;",
    r"(?:public|protected|private|static) [^\n={]*\{",
    rf"(?:\w+ )*[\w.]+ ?[=:] (?:async )?(?:function\b{_UP_TO_THE_BODY}|(?:\w++|{_PARAMETERS})[^\n{{=(]*+=>)",
    r"(?:module\.)?exports\.\w+ = \w+;?$",
    r"@[\w.]+$",
)
_SIGNATURE = re.compile("|".join(_SHAPES), re.MULTILINE)


def signatures(hunk: Hunk) -> Iterator[str]:
    """Each starts on an added line, and may run over the lines after it."""
    lines = [line for line in hunk.lines if line[:1] != "-"]
    for number, line in enumerate(lines):
        if line[:1] == "+" and line[1:].strip():
            ahead = "\n".join(each[1:_MOST_CHARACTERS] for each in lines[number : number + _MOST_LINES])
            if found := _SIGNATURE.match(ahead[:_MOST_CHARACTERS].lstrip()):
                yield found[0]
