"""From a provider's name to its URL, wire format and key."""

import os
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from tiltyard.errors import UsageError
from tiltyard.records.providers import ModelSettings, Provider

Api = Literal["openai", "anthropic", "google"]
LimitName = Literal["max_tokens", "max_completion_tokens"]


@dataclass(frozen=True)
class _BuiltIn:
    api: Api
    url: str
    url_env: str
    key_envs: tuple[str, ...]


BUILT_IN = {
    "anthropic": _BuiltIn(
        "anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY",)
    ),
    "google": _BuiltIn(
        "google",
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    "ollama": _BuiltIn("openai", "http://127.0.0.1:11434/v1", "OLLAMA_BASE_URL", ()),
    "openai": _BuiltIn("openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    "openrouter": _BuiltIn(
        "openai", "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", ("OPENROUTER_API_KEY",)
    ),
}


@dataclass(frozen=True)
class Endpoint:
    provider: str
    api: Api
    base_url: str
    key_env: str | None
    responses: bool = False
    may_cut_prompts: bool = False
    limit_name: LimitName | None = None
    """What it calls the limit on output tokens, once a refusal has shown that."""

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def is_openrouter(self) -> bool:
        return self.provider == "openrouter" or self.host.split(".")[-2:] == ["openrouter", "ai"]

    def limit_name_for(self, model: str) -> LimitName:
        """Reasoning models refuse the older name, and Ollama, for one, ignores the newer."""
        is_openais = self.provider == "openai" or self.host.endswith(".openai.azure.com")
        is_newer = (is_openais or model.startswith(("gpt-", "o1", "o3", "o4"))) and "oss" not in model
        return self.limit_name or ("max_completion_tokens" if is_newer else "max_tokens")

    def key(self) -> str | None:
        """None for a provider that needs no key. A key that is needed and not usable is refused."""
        if self.key_env is None:
            return None
        key = os.environ.get(self.key_env, "").strip()
        if key and key.isascii() and key.isprintable():
            return key
        state = "holds characters that no key has" if key else "is not set"
        message = f"The provider {self.provider} needs a key, and ${self.key_env} {state}."
        raise UsageError("missing_key", message, f"Run `export {self.key_env}=...` with your key.")


def find_endpoint(name: str, settings: ModelSettings) -> Endpoint:
    """A `[providers.NAME]` table with a built-in's name changes only the keys that it sets."""
    table = settings.providers.get(name)
    if name in BUILT_IN:
        changes = table.model_dump(exclude_defaults=True) if table else {}
        table = _built_in(name, changes.get("base_url")).model_copy(update=changes)
    if table is None:
        choices = ", ".join(sorted({*BUILT_IN, *settings.providers}))
        fix = f"Use one of {choices}, or add a [providers.{name}] table with a base_url to tiltyard.toml."
        raise UsageError("unknown_provider", f"There is no provider called {name!r}.", fix)
    if not table.base_url or not _is_web_address(table.base_url):
        fix = f'Give it one such as base_url = "http://127.0.0.1:8080/v1", under [providers.{name}].'
        raise UsageError("bad_provider", f"The provider {name} has no http or https base URL.", fix)
    may_cut = table.check_prompt_length and (name == "ollama" or name not in BUILT_IN)
    return Endpoint(name, table.api, table.base_url.rstrip("/"), table.key_env, table.responses, may_cut)


def _built_in(name: str, configured_url: str | None) -> Provider:
    known = BUILT_IN[name]
    url = configured_url or os.environ.get(known.url_env) or known.url
    keys = sorted(known.key_envs, key=lambda variable: not os.environ.get(variable))
    # OpenAI's newest models call tools only through Responses, which few compatible servers have.
    responses = name == "openai" and url.rstrip("/") == known.url
    return Provider(api=known.api, base_url=url, key_env=next(iter(keys), None), responses=responses)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
