"""What a patch takes away from the public API that callers already use."""

import re
from collections.abc import Iterator

from tiltyard.records.base import fingerprint, printable
from tiltyard.records.contract import Rules
from tiltyard.referee.public_api import is_public_module, parameter_names, signatures
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.trees import Trees


def breaks(trees: Trees, patch: bytes, rules: Rules) -> dict[str, str]:
    """For each name or configured path that it breaks, what is left, whatever any new parameter is called."""
    tree = trees.apply(patch)
    found: dict[str, str] = {}
    for change in trees.changes(trees.base.tree, tree):
        is_module = is_public_module(change.path, rules)
        if change.status == "A" or not (is_module or matches(change.path, rules.public_api)):
            continue
        before, after = (trees.read(side, change.path) or b"" for side in (trees.base.tree, tree))
        if is_module:
            found |= {f"{change.path}: {name}": left for name, left in _broken_signatures(before, after)}
        elif lost := _lines(before) - _lines(after):
            found[change.path] = fingerprint(sorted(lost))
    return {printable(name): left for name, left in found.items()}


def _lines(source: bytes) -> set[str]:
    return {"".join(line.split()) for line in source.decode(errors="replace").splitlines()} - {""}


def _broken_signatures(old_source: bytes, new_source: bytes) -> Iterator[tuple[str, str]]:
    before, after = signatures(old_source), signatures(new_source)
    if before is None or after is None:
        return
    for name, old in before.items():
        if name not in after:
            yield name, "removed"
        elif not _takes_old_calls(old, after[name]):
            known = parameter_names(old)
            shape = [each if each in known else "_" for each in parameter_names(after[name])]
            yield name, f"{shape}, {len(parameter_names(after[name], optional=True))} optional"


def _takes_old_calls(old: str, new: str) -> bool:
    had, has = parameter_names(old), parameter_names(new)
    was_required = set(had) - set(parameter_names(old, optional=True))
    is_required = set(has) - set(parameter_names(new, optional=True))
    takes_any = re.search(r"[( ]\*\w", new) is not None and had[: len(has)] == has
    return (has[: len(had)] == had or takes_any) and is_required <= was_required
