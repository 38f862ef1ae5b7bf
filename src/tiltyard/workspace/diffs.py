"""Reading a unified diff, whether git or anything else wrote it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

_GIT_FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_ANY_FILE_START = re.compile(r"^(?=diff --git )|^(?=--- .*\n\+\+\+ .*\n@@)", re.MULTILINE)
_GIT_HEADER = re.compile(r'diff --git .* "?[bw]/(.*?)"?$|diff --git \S+ (\S+)$', re.MULTILINE)
_NAMES = re.compile(r'^--- "?([^\t\n]*?)"?(?:\t.*)?\n\+\+\+ "?([^\t\n]*?)"?(?:\t.*)?$', re.MULTILINE)
_NO_FILE = "/dev/null"


class Hunk(NamedTuple):
    position: str
    """The line that starts with `@@`."""
    lines: tuple[str, ...]
    """Each after its sign."""

    @property
    def before(self) -> str:
        return self._side("-")

    @property
    def after(self) -> str:
        return self._side("+")

    @property
    def starts_the_file(self) -> bool:
        return re.match(r"@@ -[01]\b", self.position) is not None

    def _side(self, sign: str) -> str:
        return "".join(f"{line[1:]}\n" for line in self.lines if line[:1] in ("", " ", sign))


@dataclass(frozen=True)
class FileDiff:
    path: str
    is_new: bool
    header: str
    hunks: tuple[Hunk, ...]

    @property
    def text(self) -> str:
        """As much of the changed file as the diff shows."""
        return "".join(hunk.after for hunk in self.hunks)


def read_diff(patch: str, *, is_gits: bool = False) -> Iterator[FileDiff]:
    """The counts in the hunks' headers are not used, since people and models get them wrong.

    In a diff that is known to be git's own, no changed lines can pass for the start of another file.
    """
    sections: list[str] = []
    file_start = _GIT_FILE_START if is_gits else _ANY_FILE_START
    for part in file_start.split(patch.removeprefix("\ufeff").replace("\r\n", "\n"))[1:]:
        if part.startswith("--- ") and sections and _is_git_header_of(sections[-1], part):
            sections[-1] += part
        else:
            sections.append(part)
    for section in sections:
        header, *bodies = re.split(r"^(?=@@)", section, flags=re.MULTILINE)
        if path := _path(header):
            is_new = re.search(rf"^(new file|--- {_NO_FILE})", header, re.MULTILINE) is not None
            hunks = tuple(map(_hunk, bodies))
            yield FileDiff(path, is_new or section.count("\n@@ -0,0 ") == 1, header, hunks)


def _is_git_header_of(section: str, part: str) -> bool:
    return "\n@@" not in section and _path(part) in section.partition("\n")[0]


def _path(header: str) -> str:
    if names := _NAMES.search(header):
        return re.sub(r"^([abiw]|\.)/", "", names[1] if names[2] == _NO_FILE else names[2])
    named = _GIT_HEADER.match(header)
    return (named[1] or named[2]) if named else ""


def _hunk(body: str) -> Hunk:
    position, *lines = body.split("\n")
    return Hunk(position, tuple(lines))
