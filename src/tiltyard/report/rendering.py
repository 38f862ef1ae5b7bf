"""Turning a page into one self-contained HTML document, the same for a file and for the dashboard."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tiltyard.records.words import visible
from tiltyard.report.filters import FILTERS


@dataclass(frozen=True)
class Page:
    template: str
    title: str
    values: Mapping[str, object] = field(default_factory=dict)
    section: str = ""
    """Its place in the dashboard's navigation."""
    is_changing: bool = False
    """The dashboard keeps it up to date while it is open."""


@dataclass(frozen=True)
class Link:
    label: str
    path: str
    badge: str = ""


@dataclass(frozen=True)
class Site:
    """What a page gains by being served: links, forms and artifacts. A file has none."""

    csrf_token: str
    navigation: tuple[Link, ...] = ()
    name: str = ""


def render(page: Page, site: Site | None = None, *, templates_from: tuple[str, ...] = ()) -> str:
    """`templates_from` names further packages that have a `templates` folder."""
    return _environment(templates_from).get_template(page.template).render(page.values, page=page, site=site)


@cache
def content_policy() -> str:
    """Our own script alone may run, and nothing is loaded from anywhere."""
    digest = base64.b64encode(hashlib.sha256(_asset("page.js").encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'"
    )


@cache
def _environment(packages: tuple[str, ...]) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in ("tiltyard.report", *packages)]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(FILTERS)
    environment.globals.update(
        stylesheet=Markup(_asset("base.css") + _asset("evidence.css")),
        script=Markup(_asset("page.js")),
        icon=base64.b64encode(_asset("icon.svg").encode()).decode(),
        content_policy=content_policy(),
    )
    return environment


def _as_text(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return "" if value is None else visible(str(value))


def _asset(name: str) -> str:
    return files("tiltyard.report").joinpath("static", name).read_text(encoding="utf-8")
