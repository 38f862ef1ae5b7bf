"""Confining a command with bubblewrap, to an allow-list of mounts."""

import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

from tiltyard.workspace.toolchains import credential_files, folders_off_path, system_paths, toolchain_paths

Confinement = Literal["bubblewrap", "none"]

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--dev", "/dev", "--proc", "/proc")
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")


@cache
def working_bubblewrap() -> str | None:
    """Being installed is not enough: containers and some distributions forbid user namespaces."""
    program = shutil.which("bwrap")
    if program is None:
        return None
    trial = [program, "--ro-bind", "/", "/", *_ISOLATION, "/bin/sh", "-c", ":"]
    return program if subprocess.run(trial, capture_output=True, check=False).returncode == 0 else None


class Mount(NamedTuple):
    """A file or folder that a command sees under another path, in place of whatever is there."""

    source: Path
    target: Path
    is_writable: bool = False


@dataclass(frozen=True)
class Sandbox:
    """The system and the toolchains on PATH are readable, HOME and /tmp are empty, and the rest is listed."""

    enabled: bool
    read_only: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    """Out of sight even inside a folder that is mounted."""
    network: bool = True
    moved: tuple[Mount, ...] = ()
    needed_hosts: tuple[str, ...] = ()
    """What the command must reach even where hosts are limited, such as its provider."""

    @classmethod
    def if_available(cls, wanted: bool = True) -> Self:
        return cls(enabled=wanted and working_bubblewrap() is not None)

    @property
    def confinement(self) -> Confinement:
        return "bubblewrap" if self.enabled else "none"

    def allowing(self, *, read_only: Iterable[Path] = (), writable: Iterable[Path] = ()) -> Self:
        return replace(self, read_only=(*self.read_only, *read_only), writable=(*self.writable, *writable))

    def reaching(self, hosts: Iterable[str]) -> Self:
        return replace(self, needed_hosts=(*self.needed_hosts, *hosts))

    def hiding(self, paths: Iterable[Path]) -> Self:
        return replace(self, hidden=(*self.hidden, *paths))

    def showing(self, mounts: Iterable[Mount]) -> Self:
        return replace(self, moved=(*self.moved, *mounts))

    def seen_as(self, path: Path) -> Path:
        """A folder that is also mounted at its own path keeps that."""
        for source, target, _ in self.moved if self.enabled else ():
            if path.is_relative_to(source) and source not in self.writable:
                return target / path.relative_to(source)
        return path

    def wrap(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> list[str]:
        if not self.enabled:
            return list(argv)
        network = ["--share-net"] if self.network else []
        program = working_bubblewrap() or "bwrap"
        start = ["--chdir", str(self.seen_as(cwd))]
        return [program, *_ISOLATION, *network, *self._mounts(env), *start, "--", *argv]

    def _mounts(self, env: Mapping[str, str]) -> Iterator[str]:
        home = Path(env.get("HOME") or Path.home())
        toolchains = (*toolchain_paths(env.get("PATH", ""), home), *folders_off_path(env, home))
        certificates = [Path(env[name]) for name in _CERTIFICATE_VARIABLES if env.get(name, "")[:1] == "/"]
        empty = {Path("/tmp"), Path("/var/tmp"), home, Path(env.get("TMPDIR") or "/tmp")} - {Path("/")}
        modes = dict.fromkeys(empty, "empty")
        modes |= dict.fromkeys((*system_paths(), *toolchains, *certificates, *self.read_only), "read")
        modes |= dict.fromkeys(self.writable, "write")
        modes |= dict.fromkeys((*credential_files(toolchains), *self.hidden), "hide")
        mounted: dict[tuple[str, ...], str] = {}
        # Parents come first, so that the most specific rule wins.
        for path in sorted(modes, key=lambda path: path.parts):
            inherited = _mode_above(path, mounted)
            if arguments := _mount(path, modes[path], inherited):
                mounted[path.parts] = modes[path]
                yield from arguments
        for source, target, is_writable in self.moved:
            # Where the target is already in sight as a link, a mount would follow it.
            is_in_sight = _mode_above(target, mounted) == "read"
            place = target.resolve() if is_in_sight else target
            yield from ("--bind" if is_writable else "--ro-bind", str(source), str(place))


def _mode_above(path: Path, mounted: Mapping[tuple[str, ...], str]) -> str:
    parents = (path.parts[:length] for length in range(len(path.parts) - 1, 0, -1))
    return next((mounted[parent] for parent in parents if parent in mounted), "empty")


def _mount(path: Path, mode: str, inherited: str) -> list[str]:
    if mode == "empty":
        return ["--tmpfs", str(path)] if inherited == "empty" or path.is_dir() else []
    if not path.exists() or mode == inherited:
        return []
    if mode == "hide":
        if inherited == "empty":
            return []
        return ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", "/dev/null", str(path)]
    return ["--ro-bind" if mode == "read" else "--bind", str(path), str(path)]
