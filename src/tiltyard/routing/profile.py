"""What can be told of a task before anyone attempts it: its kind, its needs, and where it leads."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from tiltyard.config.settings import KindRule, Risk
from tiltyard.records.base import Record
from tiltyard.workspace.patterns import matches

GENERAL = "general"
# The first that fits wins, so that "fix the typo in the README" is docs.
_GUESSES = {
    "rebase": r"rebase|merge conflict|cherry-pick|backport",
    "docs": r"readme|docs|docstrings?|documentation|typos?|changelog",
    "dependencies": r"bump|upgrade|dependenc(y|ies)|lock ?file",
    "bugfix": r"fix(es|ed)?|bugs?|crash(es)?|fail(s|ing|ure)?|broken|regression|wrong|incorrect",
    "optimize": r"faster|speed up|optimi[sz]e|performance|slow",
    "refactor": r"refactor|rename|extract|simplify|clean ?up|restructure",
    "tests": r"(add|write|more) (\w+ ){0,2}tests?|coverage",
    "feature": r"add|implement|support|create|allow|introduce",
}
_VAGUE = re.compile(
    r"\b(improve|better|nicer|somehow|maybe|perhaps|something|whatever|not sure|as appropriate|etc)\b|\?\s*$",
    re.I,
)
_SURFACE = re.compile(
    r"\b(public (api|interface)|breaking change|backwards?[ -]compatib\w+)\b", re.IGNORECASE
)
_RISKS: tuple[Risk, ...] = ("low", "normal", "high")
_READ_CHARACTERS = 20_000


class Profile(Record):
    kind: str = GENERAL
    kind_source: str = "guessed"
    paths: tuple[str, ...] = ()
    """The project's files that the task names."""
    needs: tuple[str, ...] = ()
    risk: Risk = "normal"
    is_vague: bool = False
    is_public: bool = False
    """It concerns the project's public surface."""


def profile_task(
    task: str,
    rules: Mapping[str, KindRule],
    exists: Callable[[str], bool],
    *,
    kind: str | None = None,
    needs: Sequence[str] = (),
    risk: Risk | None = None,
    public_api: Sequence[str] = (),
    is_text: bool = False,
) -> Profile:
    text = task[:_READ_CHARACTERS]
    words = (word.rstrip(".").removeprefix("./") for word in re.findall(r"[\w./-]+", text))
    paths = tuple(dict.fromkeys(word for word in words if re.search(r"\w[./]", word) and exists(word)))
    by_words = [name for name, rule in rules.items() if _fits(rule, text, paths)]
    source = "given" if kind else "from a rule" if by_words else "guessed"
    kind = known_spelling(
        kind or next(iter(by_words), None) or ("text" if is_text else guess_kind(text)), rules
    )
    fitting = [name for name in rules if name == kind or name in by_words]
    risks = [rules[name].risk for name in fitting]
    return Profile(
        kind=kind,
        kind_source=source,
        paths=paths,
        needs=tuple(dict.fromkeys([*needs, *(need for name in fitting for need in rules[name].needs)])),
        risk=risk or max(risks, key=_RISKS.index, default="normal"),
        is_vague=_VAGUE.search(text) is not None,
        is_public=_SURFACE.search(text) is not None or any(matches(path, public_api) for path in paths),
    )


def known_spelling(kind: str, rules: Collection[str]) -> str:
    """The name of the rule or the built-in kind that it matches in any letter case, or else itself."""
    alike = (name for name in (*rules, *_GUESSES, GENERAL, "text") if name.casefold() == kind.casefold())
    return kind if kind in rules else next(alike, kind)


def guess_kind(task: str) -> str:
    """The first line says most, so the rest counts only if that says nothing. `add(` is no verb."""
    for text in (task.strip().partition("\n")[0], task):
        for kind, pattern in _GUESSES.items():
            if re.search(rf"\b({pattern})\b(?![(`])", text, re.IGNORECASE):
                return kind
    return GENERAL


def _fits(rule: KindRule, text: str, paths: Sequence[str]) -> bool:
    has_word = any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.IGNORECASE) for word in rule.words)
    return has_word or any(matches(path, rule.paths) for path in paths)
