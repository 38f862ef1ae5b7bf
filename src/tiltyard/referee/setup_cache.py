"""What setup installed, kept by the hash of the manifests that it was installed from."""

import os
import re
import shutil
from pathlib import Path

from tiltyard.config.trust import user_folder
from tiltyard.records.base import fingerprint
from tiltyard.records.contract import Rules
from tiltyard.workspace.checkout import Checkout
from tiltyard.workspace.copies import copy_relocated
from tiltyard.workspace.patterns import DROPPINGS, matches
from tiltyard.workspace.snapshot import appearing_whole

MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "**/requirements/*.txt", "*.lock"),
    *("package.json", "package-lock.json", "npm-shrinkwrap.json", "pnpm-*.yaml", "bun.lockb", "/patches/"),
    *(".npmrc", ".yarnrc*", ".nvmrc", ".python-version", ".tool-versions", "uv.toml"),
)
_INSTALLER = re.compile(
    r"uv (sync|venv)|\S*python\S* -m venv|(npm|pnpm|yarn|bun|poetry|pdm) (ci|install|i)\b|yarn$"
    r"|(uv |\S*python\S* -m )?\S*pip3? install( -[\w-]+)* -[re] "
)
_CONTENTS = "contents"


def cache_root() -> Path:
    return user_folder("XDG_CACHE_HOME", ".cache") / "setup"


def cache_entry(checkout: Checkout, rules: Rules) -> Path | None:
    """None for a setup that may build from the source: only its user can say what that depends on."""
    steps = [step.strip() for command in rules.setup for step in command.split("&&")]
    if not rules.setup_inputs and not all(_INSTALLER.match(step) for step in steps):
        return None
    files = checkout.trees.files(checkout.tree)
    inputs = {path: blob for path, blob in files.items() if matches(path, (*MANIFESTS, *rules.setup_inputs))}
    tools = [os.path.realpath(shutil.which(name) or "/") for name in ("python3", "node")]
    return cache_root() / fingerprint([checkout.trees.base.repo, rules.setup, inputs, tools])[:24]


def store(entry: Path, checkout: Checkout, made: list[str], rules: Rules) -> None:
    """An installer that also built the project, as a `prepare` script does, must run for every patch."""
    only_dependencies = all(matches(f"{path}/", DROPPINGS) or matches(path, MANIFESTS) for path in made)
    if checkout.modified() or not (only_dependencies or rules.setup_inputs):
        return
    with appearing_whole(entry) as building:
        (building / _CONTENTS).write_bytes(b"\0".join(map(os.fsencode, made)))
        for path in made:
            target = building / "files" / path
            copy_relocated(checkout.path / path, target, old_root=checkout.path, new_root=entry / "files")


def restore(entry: Path, checkout: Checkout) -> list[str]:
    made = [os.fsdecode(path) for path in (entry / _CONTENTS).read_bytes().split(b"\0") if path]
    for path in made:
        checkout.copy_in(entry / "files", path)
    entry.touch()
    return made
