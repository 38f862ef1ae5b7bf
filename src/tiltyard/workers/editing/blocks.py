"""The whole-file format: a path on a line of its own, then the file's content in a code block."""

import posixpath
import re
from collections.abc import Iterator, Mapping

_OPENING = re.compile(r" {0,3}(`{3,})([^`]*)")
_NEW_PATH = re.compile(r"[\w./@+\[\]-]*[\w\]]\.[A-Za-z]\w*|[\w./-]*(?:/\w+|Makefile|Dockerfile)|\.\w[\w.-]*")
_LEAST_RESEMBLANCE = 0.5


def fenced(text: str) -> str:
    """In a fence that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    return f"{fence}\n{text.removesuffix(chr(10))}\n{fence}"


def files_in(reply: str, shown: Mapping[str, str]) -> dict[str, str]:
    """Small models forget the path. Such a block replaces the shown file that it is clearly a copy of."""
    written = {}
    for heading, label, text in _blocks(reply):
        path = _path_in(heading, shown) or _path_in(label, shown)
        if label.strip() in ("diff", "patch") and not (path or "").endswith((".diff", ".patch")):
            continue
        if name := path or _resembled(text, shown):
            written[name] = text
    return written


def _blocks(reply: str) -> Iterator[tuple[str, str, str]]:
    """The line before each block, its label, and its text. A block that was cut off is left out."""
    heading, lines = "", iter(reply.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if not (opening := _OPENING.fullmatch(line)):
            heading = line.strip() or heading
            continue
        body: list[str] = []
        for inner in lines:
            if inner.rstrip().startswith(opening[1]) and not inner.strip("` \t"):
                yield heading, opening[2], "".join(body)
                break
            body.append(f"{inner}\n")
        heading = ""


def _path_in(line: str, shown: Mapping[str, str]) -> str | None:
    bare = re.sub(r"^(?:file|path)(?:name)?:", "", line.strip("#*`: "), flags=re.IGNORECASE).strip("*`'\" ")
    path = posixpath.normpath(bare)
    return path if path in shown or _NEW_PATH.fullmatch(path) else None


def _resembled(text: str, shown: Mapping[str, str]) -> str | None:
    """An excerpt replaces nothing: it starts in the middle, or shares few of the file's words."""
    if text.lstrip("\n").startswith((" ", "\t", "+", "-")):
        return None
    words = set(re.findall(r"\w+", text))

    def resemblance(name: str) -> float:
        known = set(re.findall(r"\w+", shown[name]))
        return len(words & known) / max(len(words | known), 1)

    best = max(shown, key=resemblance, default=None)
    return best if best and resemblance(best) >= _LEAST_RESEMBLANCE else None
