"""What a back end is asked to enforce on one command, and what it must provide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from tiltyard.records.contract import BackendName

Sight = Literal["empty", "read", "write", "hide"]


class Mount(NamedTuple):
    """A file or folder that a command sees under another path, in place of whatever is there."""

    source: Path
    target: Path
    is_writable: bool = False


class PathRule(NamedTuple):
    path: Path
    sight: Sight
    above: Sight
    """What holds for the folder around it. Where no rule says otherwise, that is `empty`."""


@dataclass(frozen=True)
class Enclosure:
    rules: Sequence[PathRule]
    """Parents come first, so that the most specific rule wins."""
    moved: Sequence[Mount]
    hosts: Sequence[str] | None
    """All that it may reach. None is the whole network."""
    cwd: Path
    home: Path
    spare: Path
    """An empty folder on disk, for whatever the command writes to HOME, /tmp and the like."""

    def sight_of(self, path: Path) -> Sight:
        return next((rule.sight for rule in reversed(self.rules) if path.is_relative_to(rule.path)), "empty")


class Launch(NamedTuple):
    argv: list[str]
    env: Mapping[str, str]


class Hindrance(NamedTuple):
    """Why a back end cannot be used on this machine."""

    cause: str
    fix: str


class Backend(Protocol):
    name: BackendName
    moves_paths: bool
    """A command can see a `Mount` at its very target. Otherwise only HOME and other variables lead to it."""
    limits_hosts: bool
    ends_descendants: bool
    """Nothing that a command started can outlive it."""

    def hindrance(self) -> Hindrance | None:
        """Found by trying, once for each process."""

    def launch(self, argv: Sequence[str], env: Mapping[str, str], enclosure: Enclosure) -> Launch:
        """A command that could not be confined fails, with a first line that matches `NOT_CONFINED`."""


NOT_CONFINED = r"(?:bwrap|sandbox-runtime|sandbox-exec): "
REFUSED_HOST = r"\[(\S+) is not in sandbox\.hosts\]"
"""What a back end prints, once for each host that it keeps a command from."""
