"""What Tiltyard needs to know of a language and its tools."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from tiltyard.records.evidence import Outcome

HOOKS = Path(__file__).with_name("hooks")
LARGEST_REPORT_BYTES = 64 << 20


@dataclass(frozen=True)
class Conventions:
    """How a project is set up and tested."""

    gates: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    installs_into: str | None = None
    """A folder of the project that makes the setup needless, if it is copied in."""
    lock_file: Path | None = None
    unlocked_setup: tuple[str, ...] = ()
    """For when git ignores the lock file, so that a checkout lacks it."""


class Case(NamedTuple):
    """One test's result. The parts of an id are joined by `::`, widest first."""

    id: str
    outcome: Outcome | Literal["empty"]
    """`unloadable` and `empty` are said of all the tests whose ids start with this one."""
    message: str = ""
    file: str = ""
    """Where the test is written, if the runner says."""


@dataclass(frozen=True)
class Reporting:
    """What makes runners report each test, however a gate starts them."""

    variables: Mapping[str, str] = field(default_factory=dict)
    shims: Mapping[str, str] = field(default_factory=dict)
    """By program, shell code that runs ahead of it and may change its arguments, which are in "$@".

    `record PATTERN "$program" "$@"` runs it, keeps its output as a transcript, shows the lines that do not
    match PATTERN, and exits as it did.
    """


@dataclass(frozen=True)
class Traces:
    """What one run of a gate left behind."""

    folder: Path
    """The one that was given to `Ecosystem.reporting`."""
    output: str
    left_in_checkout: Sequence[Path] = ()
    """The files that match this ecosystem's `report_files`."""

    def files(self, pattern: str) -> Iterator[str]:
        return texts_of(sorted(self.folder.glob(pattern)))

    def transcripts(self, program: str) -> list[str]:
        """One for each call that a shim recorded. A call that went round the shim is in the gate's output."""
        return list(self.files(f"{program}.*.log")) or [self.output]


@dataclass(frozen=True)
class Folders:
    """Where the tools of one checkout may write, as they see it."""

    builds: Path
    """What the base's gates leave here is the start for every attempt."""
    downloads: Path
    """Likewise, for packages that are used where they lie."""
    installer_caches: Path | None
    """For packages that are copied elsewhere before use. None leaves each installer its default."""


@dataclass(frozen=True)
class Loan:
    """Packages that the user has already downloaded, offered without letting anything write to them."""

    source: Path
    target: str
    """Under `Folders.downloads`."""
    linked: str
    """A regular expression for the paths under `source` that never change. They are linked, read-only."""
    skipped: str
    """Likewise for those that are left out. Any other file is copied."""


@dataclass(frozen=True)
class Caches:
    variables: Mapping[str, str] = field(default_factory=dict)
    loans: Sequence[Loan] = ()
    seeds: Mapping[str, Path] = field(default_factory=dict)
    """Folders under `Folders.builds` that start as a copy of what is newest in one of the user's caches."""
    links: Mapping[str, Path] = field(default_factory=dict)
    """Paths under `Folders.downloads` where a tool will look for one of the user's `settings`."""


class Ecosystem:
    """Found through the `tiltyard.ecosystems` entry points. A subclass overrides what applies to it.

    Patterns are gitignore's. No method runs a program.
    """

    markers: tuple[str, ...] = ()
    """A project uses this ecosystem if one of its paths ends in one of these."""
    sources: tuple[str, ...] = ()
    """Patterns for code."""
    test_modules: tuple[str, ...] = ()
    """Patterns for the files that a runner collects, wherever they are."""
    test_files: tuple[str, ...] = ()
    """Patterns for whatever else belongs to the tests."""
    runner_files: tuple[str, ...] = ()
    """Patterns for files that do nothing but configure or replace a runner."""
    setup_inputs: tuple[str, ...] = ()
    """Patterns for the files that decide what an installer installs, and those that it leaves beside them."""
    generated: tuple[str, ...] = ()
    """Patterns for files that are never anyone's work."""
    local_files: tuple[str, ...] = ()
    """Patterns for ignored files that hold no secret, and that a checkout needs as the user has them."""
    compiled: tuple[str, ...] = ()
    """Names of the folders, beside the sources, that hold what was compiled from them."""
    bound_to_place: tuple[str, ...] = ()
    """Globs for sources whose compiled form holds the checkout's path, and is wrong in another."""
    toolchain_folders: tuple[str, ...] = ()
    """What its programs need to read that PATH does not lead to. `~` and variables are expanded."""
    registry_variables: str = ""
    """A regular expression for the variables that name a mirror, or hold its token."""
    runner: str = ""
    """A regular expression that finds, in a command, a runner whose results `cases` can read."""
    installer: str = ""
    """One that matches a command which installs dependencies and builds nothing of the project."""
    clean_exit: str = ""
    """One that matches a call which ends the process with success, up to but without its code, 0."""
    entry_point: str = ""
    """One that finds, in a source file, the start of a program."""
    is_fooled_by_exit: bool = False
    """Whether a runner reports a test as passed when the code under it ends the process with success."""
    obstacles: tuple[tuple[str, str], ...] = ()
    """Regular expressions for the output of a runner that could not start, each with the likely cause."""

    def conventions(self, folder: Path) -> Conventions | None:
        return None

    def with_tests_of(self, path: str, code: str, other: str, *, is_reported: bool) -> str:
        """`code`, with the tests that live inside it exchanged for those of another version of that file.

        It is `code` itself if both have the same. `is_reported` says that a runner found tests in the file.
        """
        return code

    def with_runner_settings_of(self, path: str, manifest: str, other: str) -> str:
        """Likewise for the parts of a manifest that configure a runner. May raise `ValueError`."""
        return manifest

    def reporting(self, folder: Path, env: Mapping[str, str]) -> Reporting:
        """`folder` is empty, and takes the reports."""
        return Reporting()

    def report_files(self, build_folders: Collection[str]) -> Iterable[str]:
        """Globs for the reports that runners write into the checkout."""
        return ()

    def cases(self, traces: Traces) -> list[Case] | None:
        """None if none of its runners reported."""
        return None

    def tests_run(self, output: str) -> int | None:
        """From the summary of a runner that escaped `reporting`. Skipped tests do not count."""
        return None

    def missing_modules(self, output: str) -> Iterable[str]:
        """The packages that a run could not import."""
        return ()

    def build_folders(self, files: Collection[str]) -> Iterable[str]:
        """Where a project with these files keeps output that its tools bring up to date by themselves."""
        return ()

    def outdates_builds(self, path: str, *, removed: bool) -> bool:
        """Whether its tools could miss this change, so that `build_folders` must start empty."""
        return False

    def settings(self, env: Mapping[str, str]) -> Iterable[Path]:
        """The files in the user's home folder that name mirrors and registries."""
        return ()

    def caches(self, folders: Folders, env: Mapping[str, str]) -> Caches:
        return Caches()


def texts_of(paths: Iterable[Path]) -> Iterator[str]:
    """A candidate's code may have put anything in a report's place."""
    for path in paths:
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= LARGEST_REPORT_BYTES:
            yield text_of(path)


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def home_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def config_folders(env: Mapping[str, str]) -> tuple[Path, Path]:
    """Linux's and macOS's."""
    home = home_folder(env)
    return Path(env.get("XDG_CONFIG_HOME") or home / ".config"), home / "Library/Application Support"


def beside(files: Iterable[str], manifests: Collection[str], names: Iterable[str]) -> set[str]:
    """The paths called `names` in each folder that holds one of the `manifests`."""
    endings = tuple(manifests)
    parts = (path.rpartition("/") for path in files if path.endswith(endings))
    folders = {folder + slash for folder, slash, name in parts if name in manifests}
    return {folder + name for name in names for folder in folders}
