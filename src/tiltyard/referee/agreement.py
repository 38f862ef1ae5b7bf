"""How far two patches make the same change to the code. Pure.

A change is the tokens, and pairs of neighbouring tokens, that it adds to each file and takes from it.
Comments, layout, tests, documents and scratch files are no part of it.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple, cast

from pygments.lexer import Lexer
from pygments.lexers import TextLexer, get_lexer_for_filename
from pygments.token import Comment, String, _TokenType, is_token_subtype
from pygments.util import ClassNotFound

from tiltyard.ecosystems import registry
from tiltyard.errors import UsageError
from tiltyard.records.contract import Rules
from tiltyard.referee.guarded import is_test_material, with_tests_of
from tiltyard.referee.scratch_files import LEFTOVERS, looks_like_scratch, stands_apart
from tiltyard.referee.signatures import signatures
from tiltyard.workspace.diffs import FileDiff, Hunk, read_diff
from tiltyard.workspace.patterns import matches

_DOCUMENTS = (
    *("*.md", "*.rst", "*.adoc", "**/docs/**/*.txt", "**/doc/**/*.txt", "changelog.d/", "newsfragments/"),
    *("README*", "CHANGELOG*", "CHANGES*", "HISTORY*", "NEWS*", "AUTHORS*", "!*.py", "!*.js", "!*.java"),
)
# A Python package may ship these to its users, as `django.test` is shipped.
_TOOLS_FOR_TESTING = ("/*/test/*.py", "!/src/test/*.py", "!/test*/test/*.py", "/src/*/test/*.py")
_INDENTED = ("*.py", "*.pyi", "*.pyx", "*.yaml", "*.yml", "*.nim", "*.hs", "*.coffee")
_LONGEST_LEXED_LINE = 1000  # Some lexers take quadratic time on long lines.
_LONGEST_LEXED_HUNK = 200_000
_WORD = re.compile(r"\w+|[-+*/%&|^<>=!]+|\n[ \t]*|\S")
_CODE = re.compile(
    r"^(?:(?:def|class|if|elif|else|for|while|try|except|with)\b.*:$|(?:return|raise|import|from|assert)\b"
    r"|[\w.\[\], ]+ [-+|]?= |[\w.]+\(|[@)\]}\"'])"
)
_PROSE = re.compile(r"^>>>|^[-=]{3,}$|[A-Za-z]+ [a-z]+ [a-z]+")
_FRAME = ("<in>", "<out>", "{", "}", ";", "return")
_DIRECTIVES = (Comment.Preproc, Comment.PreprocFile, Comment.Hashbang)
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
_NOT_IN_LINES = re.compile(r"^(?:rename from|new mode|deleted file) .*", re.MULTILINE)


class Edit(NamedTuple):
    path: str
    is_added: bool
    tokens: tuple[str, ...]


@dataclass(frozen=True)
class CodeChange:
    edits: frozenset[Edit]
    declared: frozenset[tuple[str, str]]
    """By path, the tokens of the signatures and exports that it writes, and of the frame around a body."""

    @property
    def written(self) -> frozenset[Edit]:
        return frozenset(edit for edit in self.edits if edit.is_added)

    def __bool__(self) -> bool:
        return bool(self.edits)


def agreement(patch_a: str, patch_b: str) -> float:
    """From 0 to 1, given two unified diffs in any language. One that changes no code agrees with nothing."""
    for patch in (patch_a, patch_b):
        if not isinstance(patch, str):
            message = f"A patch must be text, not {type(patch).__name__}."
            raise UsageError("bad_patch", message, "Pass a unified diff, as `git diff` prints it.")
    return overlap(code_change(patch_a), code_change(patch_b))


def overlap(a: CodeChange, b: CodeChange) -> float:
    """Rivals often replace the same lines with different ones, so what they write must match as well."""
    if not (a and b):
        return 0.0
    # A task often dictates a signature, so writing the same one shows nothing about the work inside it.
    declared = a.declared & b.declared
    dictated = {
        edit for edit in a.edits & b.edits if declared.issuperset((edit.path, token) for token in edit.tokens)
    }
    return min(_jaccard(a.edits, b.edits), _jaccard(a.written - dictated, b.written - dictated))


def coverage(a: CodeChange, b: CodeChange) -> float:
    """The share of what `b` writes that `a` writes too. A patch covers all of one that is part of it."""
    wanted = b.written or b.edits
    return len(a.edits & wanted) / len(wanted) if wanted else 0.0


@lru_cache(maxsize=32)
def code_change(patch: str, rules: Rules | None = None) -> CodeChange:
    files = [
        file
        for file in read_diff(patch)
        if not (_is_test(file, rules or Rules()) or matches(file.path, _DOCUMENTS))
    ]
    edited = [file for file in files if not file.is_new]
    code = [file for file in files if not (file.is_new and _is_beside_the_point(file, edited))]
    return CodeChange(
        edits=frozenset(edit for file in code for edit in _edits(file)),
        declared=frozenset((file.path, token) for file in code for token in _declared(file)),
    )


def _is_test(file: FileDiff, rules: Rules) -> bool:
    if file.is_new or not matches(file.path, _TOOLS_FOR_TESTING):
        return is_test_material(file.path, rules)
    return matches(file.path, (*registry.patterns("test_modules", "runner_files"), *rules.guard))


def _jaccard(a: frozenset[Edit], b: frozenset[Edit]) -> float:
    return len(a & b) / len(a | b) if a or b else 1.0


def _is_beside_the_point(new: FileDiff, edited: Sequence[FileDiff]) -> bool:
    stem = PurePosixPath(new.path).stem
    if any(re.search(rf"\b{re.escape(stem)}\b", file.text) for file in edited if stem):
        return matches(new.path, LEFTOVERS)
    return looks_like_scratch(new.path, new.text) or bool(edited and stands_apart(new.path, new.text))


def _edits(file: FileDiff) -> Iterator[Edit]:
    sides = [_sides(file.path, hunk) for hunk in file.hunks]
    # Lines that only move leave the same short runs of tokens, so longer ones are looked at.
    net = _net(sides, (1, 2)) or _net(sides, (8, 16, 32))
    yield from (Edit(file.path, count > 0, tokens) for tokens, count in net.items())
    yield from (Edit(file.path, True, (line,)) for line in _NOT_IN_LINES.findall(file.header))
    if re.search(r"^(GIT binary patch|Binary files)", file.header, re.MULTILINE):
        yield Edit(file.path, True, tuple(re.findall(r"^index \w+\.\.(\w{7})", file.header, re.MULTILINE)))


def _declared(file: FileDiff) -> Iterator[str]:
    for signature in (each for hunk in file.hunks for each in signatures(hunk)):
        yield from (*_tokens(file.path, signature), *_FRAME)


def _net(sides: Sequence[tuple[list[str], list[str]]], lengths: Sequence[int]) -> dict[tuple[str, ...], int]:
    net = Counter[tuple[str, ...]]()
    for before, after in (each for each in sides if each[0] != each[1]):
        for length in lengths:
            net.update(_runs(after, length))
            net.subtract(_runs(before, length))
    return {tokens: count for tokens, count in net.items() if count}


def _runs(tokens: list[str], length: int) -> Iterator[tuple[str, ...]]:
    starts = range(max(len(tokens) - length, 0) + 1 if tokens else 0)
    return (tuple(tokens[start : start + length]) for start in starts)


def _sides(path: str, hunk: Hunk) -> tuple[list[str], list[str]]:
    opening = "" if hunk.starts_the_file else _left_open(path, hunk.before)
    return _tokens(path, opening + hunk.before), _tokens(path, opening + hunk.after)


def _tokens(path: str, text: str) -> list[str]:
    text = with_tests_of(registry.ecosystems(), path, text, "")
    # A hunk can also end in the middle of a comment or a docstring.
    text += '"""' * (text.count('"""') % 2) + "*/" * (text.rfind("/* ") > text.rfind("*/"))
    is_lexable = len(text) <= _LONGEST_LEXED_HUNK and max(map(len, text.split("\n"))) <= _LONGEST_LEXED_LINE
    lexer = _lexer(_sort_of(path)) if is_lexable else TextLexer()
    code = "".join(_code_in(kind, part) for kind, part in lexer.get_tokens(text))
    words = _WORD.findall(re.sub(r"\\\n|\n\s*(?=\n)", " ", f"\n{code}").replace("'", '"').rstrip())
    words = list(_with_blocks(words)) if matches(path, _INDENTED) else [w for w in words if w[0] != "\n"]
    # Formatters add and drop the comma before a closing bracket.
    return [word for word, later in pairwise([*words, ""]) if word != "," or later not in _CLOSERS]


def _code_in(kind: _TokenType, part: str) -> str:
    is_directive = any(is_token_subtype(kind, each) for each in _DIRECTIVES)
    if is_token_subtype(kind, String.Doc) or (is_token_subtype(kind, Comment) and not is_directive):
        return "\n" if part.endswith("\n") else " "
    return part.replace(" ", "\N{OPEN BOX}") if is_token_subtype(kind, String) and "\n" not in part else part


def _left_open(path: str, text: str) -> str:
    """The opening of the comment or docstring in which a hunk starts, which the lexer must see."""
    if path.endswith((".py", ".pyi")):
        parts = re.sub(r"#.*", "", text).split('"""')
        first, second = (sum(map(_wordiness, parts[side::2])) for side in (0, 1))
        return '"""' if first > max(second, 0) or (len(parts) > 1 and first > second) else ""
    is_closed_first = "*/\n" in text and "/*" not in text.partition("*/")[0]
    return "/* " if is_closed_first or re.match(r"\s*\*[ \n/]", text) else ""


def _wordiness(text: str) -> int:
    """Lines of prose, less lines of code."""
    lines = [line.strip() for line in text.splitlines()]
    return sum(-1 if _CODE.search(line) else bool(_PROSE.search(line)) for line in lines)


def _with_blocks(words: list[str]) -> Iterator[str]:
    """Where indentation has a meaning, a step in or out is a token, whatever its width."""
    brackets, indents = 0, list[int]()
    for word in words:
        if word[0] != "\n":
            brackets = max(brackets + (word in _OPENERS) - (word in _CLOSERS), 0)
            yield word
        elif not brackets:
            while indents and len(word) < indents[-1]:
                indents.pop()
                yield "<out>"
            if not indents or len(word) > indents[-1]:
                yield from ["<in>"] if indents else []
                indents.append(len(word))


def _sort_of(path: str) -> str:
    """Finding a lexer is slow, so files of one language share a name."""
    file = PurePosixPath(path)
    return file.name if file.suffix in ("", ".txt") else f"_{file.suffix}"


@lru_cache(maxsize=256)
def _lexer(name: str) -> Lexer:
    try:
        return get_lexer_for_filename(name, stripnl=False)
    except ClassNotFound:
        return cast(Lexer, TextLexer())
