"""Each module of a package of commands offers them as its `app`."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType

import typer


def apps_in(package: ModuleType) -> Iterator[typer.Typer]:
    for module in pkgutil.iter_modules(package.__path__):
        yield importlib.import_module(f"{package.__name__}.{module.name}").app
