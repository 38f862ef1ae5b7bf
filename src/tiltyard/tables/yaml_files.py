"""YAML that keeps what was written: `007`, `no` and `2026-01-01` stay text, and `1.10` prints as 1.10."""

import re
from pathlib import Path
from typing import Any, Self

import yaml

from tiltyard.errors import UsageError
from tiltyard.tables.limits import MAX_DEPTH, MAX_YAML_BYTES, MAX_YAML_VALUES, too_deep
from tiltyard.tables.text import Warn, ignore, read_text


class Located(dict[Any, Any]):
    """A mapping that knows the line it starts on."""

    line = 1


class _WrittenFloat(float):
    written: str

    def __new__(cls, written: str) -> Self:
        number = super().__new__(cls, written)
        number.written = str(written)
        return number

    def __str__(self) -> str:
        return self.written


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {}  # noqa: RUF012


def _mapping(loader: _Loader, node: yaml.MappingNode) -> Located:
    seen = set()
    for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:
            raise yaml.MarkedYAMLError(
                problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
            )
        seen.add(key.value)
    mapping = Located(loader.construct_mapping(node, deep=True))
    mapping.line = node.start_mark.line + 1
    return mapping


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]{0,30})",
    "float": r"-?(0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:map", _mapping)
_Loader.add_constructor("tag:yaml.org,2002:float", lambda _, node: _WrittenFloat(node.value))


def read_yaml(path: Path, warn: Warn = ignore) -> Any:
    text = read_text(path, MAX_YAML_BYTES, warn)
    try:
        _require_limits(path, text)
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, UsageError):
            raise
        mark = getattr(error, "problem_mark", None)
        where, cause = f"{path}:{mark.line + 1}" if mark else path, getattr(error, "problem", error)
        fix = "Correct that line. Indent with spaces, and quote text that holds a colon."
        raise UsageError("bad_yaml", f"{where} is not valid YAML ({cause}).", fix) from None
    return documents if len(documents) > 1 else next(iter(documents), None)


def _require_limits(path: Path, text: str) -> None:
    """Counts values as aliases would expand them, without expanding any."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MAX_YAML_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise too_deep(path)
        if total > MAX_YAML_VALUES:
            message = f"{path} expands to more than {MAX_YAML_VALUES:,} values."
            raise UsageError("too_large", message, "Use fewer aliases, or JSON Lines.")
