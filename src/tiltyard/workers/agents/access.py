"""What an agent program signs in with. Under confinement it gets this, and no other program's."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tiltyard.models.families import model_family
from tiltyard.workers.agents.output import Json
from tiltyard.workers.command import own_variables
from tiltyard.workspace.environment import clean_environment

_STATUS_SECONDS = 30
_AWS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK")
_GOOGLE = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY")
_FAMILY_VENDORS = {"claude": "anthropic", "gpt": "openai", "gemini": "google", "deepseek": "deepseek"}
VENDOR_KEYS = {
    "anthropic": ("ANTHROPIC_API_KEY",),
    "openai": ("OPENAI_API_KEY",),
    "google": _GOOGLE,
    "gemini": _GOOGLE,
    "openrouter": ("OPENROUTER_API_KEY",),
    "deepseek": ("DEEPSEEK_API_KEY",),
}


@dataclass(frozen=True)
class Access:
    signed_in: bool
    """A login or a key was found."""
    keys: Mapping[str, str] = field(default_factory=dict)
    logins: tuple[Path, ...] = ()
    """Writable, since programs renew their tokens."""
    settings: tuple[Path, ...] = ()
    """Read-only: a hook written here would later run unconfined."""
    subscription: bool = False
    stray_key: str | None = None
    """The variable that will be billed although there is a subscription."""


def vendor_of(model: str) -> str | None:
    """For programs that take `VENDOR/MODEL`. With no model, it is the first vendor that has a key."""
    if not model:
        return next((vendor for vendor in VENDOR_KEYS if vendor_keys(vendor)), None)
    if "/" in model:
        return model.partition("/")[0]
    return _FAMILY_VENDORS.get(model_family(f"local:{model}") or "")


def vendor_keys(vendor: str | None) -> dict[str, str]:
    if vendor is None:
        return {}
    usual = _AWS if "bedrock" in vendor else (f"{vendor.upper().replace('-', '_')}_API_KEY",)
    return keys_set(*VENDOR_KEYS.get(vendor, usual))


def keys_set(*names: str) -> dict[str, str]:
    return {name: value for name, value in own_variables(names).items() if value.strip()}


def folder_in(variable: str, default: str) -> Path:
    """The folder that a variable names, or else one under HOME."""
    return Path(os.environ.get(variable) or Path.home() / default).absolute()


def text_of(path: Path) -> str:
    """Another program's files are its own business: one that cannot be read is taken as empty."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def json_of(path: Path) -> Json:
    try:
        return Json(json.loads(text_of(path)))
    except ValueError:
        return Json(None)


def says(command: list[str], phrase: str) -> bool:
    """Whether a program's status command, which calls no model, prints `phrase`."""
    with tempfile.TemporaryDirectory() as empty:
        try:
            done = subprocess.run(
                command,
                cwd=empty,
                env=clean_environment(),
                input=b"",
                capture_output=True,
                timeout=_STATUS_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired):
            return False
    return phrase.encode() in done.stdout + done.stderr
