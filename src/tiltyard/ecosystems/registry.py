"""The installed ecosystems, and what they say together."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Literal

from tiltyard.config.entry_points import installed, load_plugin
from tiltyard.ecosystems.protocol import Conventions, Ecosystem

_FALLBACK = "other"


@cache
def ecosystems() -> tuple[Ecosystem, ...]:
    names = [*sorted(set(installed("ecosystem")) - {_FALLBACK}), _FALLBACK]
    return tuple(load_plugin("ecosystem", name)() for name in names)


def ecosystems_of(files: Collection[str]) -> tuple[Ecosystem, ...]:
    listing = "\0".join(files) + "\0"  # One search, where a look at each of many paths is slow.
    return tuple(
        each
        for each in ecosystems()
        if not each.markers or any(f"{end}\0" in listing for end in each.markers)
    )


@cache
def patterns(
    *kinds: Literal[
        "sources",
        "test_modules",
        "test_files",
        "runner_files",
        "setup_inputs",
        "generated",
        "compiled",
        "local_files",
        "bound_to_place",
        "toolchain_folders",
    ],
) -> tuple[str, ...]:
    return tuple(pattern for kind in kinds for each in ecosystems() for pattern in getattr(each, kind))


@cache
def expression(kind: Literal["runner", "installer", "registry_variables"]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{own})" for each in ecosystems() if (own := getattr(each, kind))))


def detect_conventions(
    folder: Path, copies: Iterable[str] = (), ignored: Collection[Path] = ()
) -> Conventions:
    """Reads files, and runs nothing. A checkout will have the `copies`, and lack what is `ignored`."""
    copied = {Path(path).name for path in copies}
    *languages, fallback = (each.conventions(folder) for each in ecosystems())
    found = [*filter(None, languages)] or [*filter(None, [fallback])]
    installs = (
        each.unlocked_setup if each.lock_file in ignored else each.setup
        for each in found
        if each.installs_into not in copied
    )
    return Conventions(
        gates=tuple(gate for each in found for gate in each.gates),
        setup=tuple(command for setup in installs for command in setup),
    )
