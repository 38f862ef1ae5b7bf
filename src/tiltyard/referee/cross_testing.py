"""Running one attempt's new tests against another attempt's code."""

import asyncio
from dataclasses import dataclass, replace

from tiltyard.records.base import printable
from tiltyard.records.contract import Rules
from tiltyard.records.panels import CrossTest
from tiltyard.records.words import listed
from tiltyard.referee.examination import Referee
from tiltyard.referee.gauntlet import Gauntlet
from tiltyard.referee.guarded import is_test_material
from tiltyard.referee.new_names import new_names, reword, translation
from tiltyard.workspace.trees import Change, Trees


@dataclass(frozen=True)
class _Parts:
    tree: str
    tests: list[Change]
    code: list[Change]


async def cross_test(
    referee: Referee, trees: Trees, tests_from: bytes, code_from: bytes, *, with_own_code: bool
) -> CrossTest:
    """`with_own_code` adds the other's code to the author's. That tree is tested, and never delivered."""
    rules = referee.contract.rules
    author = await asyncio.to_thread(_parts, trees, tests_from, rules)
    other = await asyncio.to_thread(_parts, trees, code_from, rules)
    renames: dict[str, str] = {}
    if with_own_code:
        changes = [*other.code, *author.code, *author.tests]
    else:
        tests, renames, unmatched = await asyncio.to_thread(_in_their_words, trees, author, other)
        if unmatched:
            reason = f"the tests use {listed(unmatched)}, for which the other has no one clear counterpart"
            return CrossTest(check="invalid", reason=printable(reason))
        changes = [*other.code, *tests]
    tree = await asyncio.to_thread(trees.with_changes, trees.base.tree, changes)
    gauntlet = Gauntlet(referee.contract, referee.baseline, trees, changes, referee.files, referee.note)
    renamed = tuple(renames.items())
    results = await gauntlet.run(tree)
    last = results[-1] if results else None
    if last is None or (last.hidden and last.check != "pass"):
        return CrossTest(check="invalid", reason="no visible gate decided it", renamed=renamed)
    failing = (*last.tests.broken, *last.tests.still_failing) if last.tests and last.check == "fail" else ()
    reason = "passed" if last.check == "pass" else printable(f"`{last.command}` {last.reason}")
    log_id = None if last.hidden else last.log_id
    return CrossTest(check=last.check, reason=reason, failing=failing, renamed=renamed, log_id=log_id)


def _parts(trees: Trees, patch: bytes, rules: Rules) -> _Parts:
    tree = trees.apply(patch)
    changes = trees.changes(trees.base.tree, tree)
    tests = [change for change in changes if is_test_material(change.path, rules)]
    return _Parts(tree, tests, [change for change in changes if change not in tests])


def _in_their_words(
    trees: Trees, author: _Parts, other: _Parts
) -> tuple[list[Change], dict[str, str], list[str]]:
    sources = {change: trees.read(author.tree, change.path) or b"" for change in author.tests}
    text = b"\n".join(sources.values()).decode(errors="replace")
    own, theirs = (new_names(trees, side.tree, side.code) for side in (author, other))
    renames, unmatched = translation(text, own, theirs)
    tests = [
        replace(change, blob=trees.write(reword(source, renames))) if renames and source else change
        for change, source in sources.items()
    ]
    return tests, renames, unmatched
