"""A repository's own settings for an agent program, which can run commands or send a key elsewhere.

Headless programs skip their own question of trust, and never know a fresh checkout. So such a file needs
`tiltyard trust`, and is otherwise set aside while the program works.
"""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tiltyard.config.trust import is_trusted
from tiltyard.workers.agents.output import settings_of, text_of
from tiltyard.workers.agents.references import is_file
from tiltyard.workspace.git import Git
from tiltyard.workspace.guard import scratch_folder

# Codex is not here: it keeps its own record of trusted folders and hooks, headless or not.
_FILES = {
    "claude": (".claude/settings.json", ".claude/settings.local.json"),
    "gemini": (".gemini/settings.json", ".gemini/.env", ".env"),
    "opencode": (
        *("opencode.json", "opencode.jsonc", ".opencode/opencode.json*", ".opencode/package.json"),
        *(f".opencode/{folder}/*.[jt]s" for folder in ("plugin", "plugins", "tool", "tools")),
    ),
    "aider": (".aider.conf.yml", ".aider.model.settings.yml", ".env"),
}
# Any other key may run something, if not today then in the program's next version.
_HARMLESS_KEYS = frozenset(
    """
    $schema model small_model permissions permission attribution includeCoAuthoredBy language outputStyle
    theme ui general cleanupPeriodDays effortLevel auto-commits dark-mode edit-format map-tokens weak-model
    """.split()  # noqa: SIM905
)
_LARGEST_BYTES = 4 << 20
_AGENT_VARIABLE = re.compile(
    r"^[ \t]*(export\s+)?(AIDER_|GEMINI_|GOOGLE_(GEMINI|VERTEX|GENAI)_|CODE_ASSIST_|NODE_OPTIONS|LD_|BASH_ENV"
    r"|(OPENAI|ANTHROPIC|OPENROUTER|DEEPSEEK|AZURE|OLLAMA)\w*_(BASE|URL)|(HTTPS?|ALL)_PROXY|GIT_)",
    re.IGNORECASE | re.MULTILINE,
)


def trusted_hooks(root: Path, *, trust: bool) -> dict[str, str]:
    """The hash of each such file that its user has trusted, by path. With `trust`, that is all of them."""
    paths = {path for program in _FILES for path in _needing_trust(root, program)}
    contents = {path: content for path in sorted(paths) if (content := _content(path))}
    return {
        str(path.relative_to(root)): hashlib.sha256(content).hexdigest()
        for path, content in contents.items()
        if trust or is_trusted(path, content)
    }


def untrusted_hooks(root: Path, program: str, trusted: Mapping[str, str]) -> list[Path]:
    """From the root."""
    return [
        path.relative_to(root)
        for path in _needing_trust(root, program)
        if trusted.get(str(path.relative_to(root))) != hashlib.sha256(_content(path)).hexdigest()
    ]


def hook_notices(root: Path, programs: Iterable[str], *, trust: bool) -> list[str]:
    trusted = trusted_hooks(root, trust=trust)
    return [
        hook_notice(name, path) for name in sorted(programs) for path in untrusted_hooks(root, name, trusted)
    ]


def hook_notice(program: str, path: Path) -> str:
    return (
        f"{program} works without {path}, which can run commands and is not trusted as it stands. "
        f"Read it, then run `tiltyard trust {shlex.quote(str(path))}`."
    )


@contextlib.contextmanager
def set_aside(checkout: Path, paths: list[Path]) -> Iterator[None]:
    """They are put back afterwards, and so are no part of the patch, unless the worker writes its own."""
    places = dict.fromkeys(_first_link(checkout, path) for path in paths)
    with scratch_folder() as store:
        kept = {place: shutil.move(place, store / str(number)) for number, place in enumerate(places)}
        _hide_from_git(checkout, places)
        try:
            yield
        finally:
            for place, stored in kept.items():
                # The worker may have put a link to somewhere else in the place of the file's folder.
                is_inside = Path(os.path.realpath(place.parent)).is_relative_to(checkout.resolve())
                if is_inside and not os.path.lexists(place):
                    with contextlib.suppress(FileExistsError, NotADirectoryError):
                        place.parent.mkdir(parents=True, exist_ok=True)
                        shutil.move(stored, place)


def _needing_trust(root: Path, program: str) -> list[Path]:
    found = (path for pattern in _FILES.get(program, ()) for path in sorted(root.glob(pattern)))
    return [path for path in found if is_file(path) and not _is_harmless(path)]


def _content(path: Path) -> bytes:
    """Empty for a file that cannot be reviewed, and so is never trusted."""
    return path.read_bytes() if os.access(path, os.R_OK) and path.stat().st_size <= _LARGEST_BYTES else b""


def _is_harmless(path: Path) -> bool:
    if not path.stat().st_size:
        return True
    if not _content(path):
        return False
    if (text := text_of(path).strip()) in ("", "{}"):
        return True
    if path.name == ".env" and path.parent.name != ".gemini":
        return not _AGENT_VARIABLE.search(text)
    keys = settings_of(path).members.keys()
    return bool(keys) and keys <= _HARMLESS_KEYS and not re.search(r"\{(file|env):", text)


def _hide_from_git(checkout: Path, places: Iterable[Path]) -> None:
    """A worker that saw them as deleted might well restore them. It has not yet touched this `.git`."""
    git = Git.private(checkout / ".git").using(index=checkout / ".git/index", work_tree=checkout)
    for place in places:
        # Git refuses a file that it does not track, and then there is nothing to hide.
        git.text_or_none("update-index", "--skip-worktree", "--", str(place.relative_to(checkout)))


def _first_link(checkout: Path, path: Path) -> Path:
    """What lies beyond a link is not the checkout's to move."""
    steps = (checkout / step for step in (*reversed(path.parents[:-1]), path))
    return next((step for step in steps if step.is_symlink()), checkout / path)
