"""Reads a YAML or JSON file into a record, and keeps reports from overwriting what was read."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tiltyard.errors import UsageError
from tiltyard.tables.reader import read_document
from tiltyard.tables.text import Warn, ignore

Model = TypeVar("Model", bound=BaseModel)


def read_record(path: Path, model: type[Model], warn: Warn = ignore) -> Model:
    document = read_document(path, warn)
    try:
        return model.model_validate(document)
    except ValidationError as error:
        noun = model.__name__.lower()
        faults = "; ".join(_described(fault, model) for fault in error.errors()[:10])
        message = f"{path} is not a valid {noun}: {faults}."
        keys = ", ".join(model.model_json_schema()["properties"])
        raise UsageError(
            f"bad_{noun}", message, f"Correct the file. At its top level it takes: {keys}."
        ) from None


def require_not_an_input(path: Path, inputs: Iterable[Path]) -> None:
    if path.resolve() in {other.resolve() for other in inputs}:
        raise UsageError(
            "overwrites_input", f"{path} is one of the files being read.", "Choose another path."
        )


def _described(fault: ErrorDetails, model: type[BaseModel]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{key} is required"
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(fault["loc"][-1]), _known_keys(model), n=1)
        return f"unknown key {key}" + (f" (did you mean {close[0]}?)" if close else "")
    return f"{key or 'the file'}: {fault['msg'].removeprefix('Value error, ')}"


def _known_keys(model: type[BaseModel]) -> set[str]:
    schema: dict[str, Any] = model.model_json_schema()
    return {key for part in [schema, *schema.get("$defs", {}).values()] for key in part.get("properties", ())}
