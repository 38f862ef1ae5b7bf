"""The files that a user's own settings point to, so that they are in sight under confinement too.

Settings also name paths in order to forbid them, so a path counts only where it is run or read.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tiltyard.workers.agents.output import Json, text_of
from tiltyard.workspace.toolchains import paths_named_in, program_paths

_COMMAND_KEY = re.compile(r"(?i)command$|helper$|AuthRefresh$|CredentialExport$|^args$|^notify$")
_SCRIPT_ENDINGS = (".py", ".sh", ".bash", ".zsh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jq")
_IMPORT = re.compile(r"(?<!\S)@([~./\w][^\s`]*)")


def texts_under(settings: Json, key: re.Pattern[str], *, is_inside: bool = False) -> Iterator[str]:
    """At any depth, the strings that such a key holds, alone or in a list."""
    if is_inside and settings.text:
        yield settings.text
    for element in settings.elements:
        yield from texts_under(element, key, is_inside=is_inside)
    for name, member in settings.members.items():
        yield from texts_under(member, key, is_inside=key.search(str(name)) is not None)


def scripts_run_by(*settings: Json) -> Iterator[Path]:
    """Those of hooks, helpers and servers, with the installations that they belong to."""
    for command in (command for each in settings for command in texts_under(each, _COMMAND_KEY)):
        for path in paths_named_in(os.path.expandvars(command.replace("\0", ""))):
            if path.is_file() and (path.suffix in _SCRIPT_ENDINGS or os.access(path, os.X_OK)):
                yield from (path, *program_paths(path, Path.home()))


def path_from(folder: Path, written: str) -> Path:
    expanded = os.path.expanduser(written.replace("\0", ""))  # noqa: PTH111 - Path's raises for an unknown user
    return Path(os.path.normpath(folder / expanded))


def imported_by(*instructions: Path, within: Path = Path("/")) -> list[Path]:
    """The files that these take in with `@path`, at any depth. Only those `within` are read."""
    found = [path for path in instructions if is_file(path)]
    own = len(found)
    for path in found:
        for written in _IMPORT.findall(text_of(path)) if path.resolve().is_relative_to(within) else ():
            for folder in {path.parent, path.resolve().parent}:
                if (target := path_from(folder, written)) not in found and is_file(target):
                    found.append(target)
    return found[own:]


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path's raises for a name that is too long


def linked_from(settings: Iterable[Path]) -> Iterator[Path]:
    """Where the links in folders of settings lead, such as into a repository of dotfiles."""
    home = Path.home()
    for folder in filter(os.path.isdir, settings):
        for link in filter(os.path.islink, (*folder.glob("*"), *folder.glob("*/*"))):
            if link.exists() and not home.is_relative_to(link.resolve()):
                yield from (path_from(link.parent, str(link.readlink())), link.resolve())
