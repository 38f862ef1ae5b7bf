"""How a patch changes a project's public surface."""

import ast
import warnings
from collections.abc import Iterator, Sequence

from tiltyard.records.contract import Rules
from tiltyard.referee.guarded import is_test_material
from tiltyard.workspace.patterns import matches
from tiltyard.workspace.trees import Change, Trees

_MOST_FILES_PARSED = 200


def api_changes(trees: Trees, tree: str, changes: Sequence[Change], rules: Rules) -> Iterator[str]:
    """Lines such as `changed calc.py: add(a, b, c)`: Python's signatures, and the paths in `public_api`."""
    verbs = {"A": "added", "D": "removed"}
    for change in changes:
        if matches(change.path, rules.public_api):
            yield f"{verbs.get(change.status, 'changed')} {change.path}"
    modules = [change.path for change in changes if is_public_module(change.path, rules)]
    for path in modules[:_MOST_FILES_PARSED]:
        before, after = (signatures(trees.read(side, path) or b"") for side in (trees.base.tree, tree))
        if before is None or after is None:
            continue
        for name in sorted({*before, *after}):
            if before.get(name) != after.get(name):
                verb = "added" if name not in before else "removed" if name not in after else "changed"
                yield f"{verb} {path}: {name}{after.get(name, before.get(name))}"


def signatures(source: bytes) -> dict[str, str] | None:
    """Parameter lists by public name, or None for source that does not parse."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return dict(_definitions(ast.parse(source).body, ""))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_public_module(path: str, rules: Rules) -> bool:
    private = any(part.startswith("_") and part != "__init__.py" for part in path.split("/"))
    return path.endswith(".py") and not (private or is_test_material(path, rules))


def _definitions(body: list[ast.stmt], owner: str) -> Iterator[tuple[str, str]]:
    for node in body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            yield owner + node.name, ""
            yield from _definitions(node.body, f"{owner}{node.name}.")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and (
            not node.name.startswith("_") or node.name in ("__init__", "__call__")
        ):
            # Annotations do not change how a function is called.
            for parameter in ast.walk(node.args):
                if isinstance(parameter, ast.arg):
                    parameter.annotation = None
            yield owner + node.name, f"({ast.unparse(node.args)})"


def parameter_names(signature: str, *, optional: bool = False) -> list[str]:
    """In order, from one of the values of `signatures`. `optional` keeps only those with a default."""
    function = ast.parse(f"def f{signature or '()'}: ...").body[0]
    assert isinstance(function, ast.FunctionDef)
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    parameters = zip([*positional, *given.kwonlyargs], defaults, strict=True)
    return [parameter.arg for parameter, default in parameters if default or not optional]
