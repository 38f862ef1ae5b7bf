"""Where models are served, and what their tokens cost. Keys appear only as names of variables."""

from typing import Literal

from pydantic import Field

from tiltyard.records.base import Record


class Provider(Record):
    api: Literal["openai", "anthropic", "google"] = "openai"
    base_url: str | None = None
    key_env: str | None = None
    responses: bool = False
    """Call OpenAI's Responses API in place of Chat Completions."""
    check_prompt_length: bool = True
    """Take a count of prompt tokens that is far too low to mean that the server cut the prompt short."""


class Price(Record):
    """Dollars per million tokens. A cache price that is left out equals the input price."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)


class ModelSettings(Record):
    providers: dict[str, Provider] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)
    """By `MODEL`, or by `PROVIDER:MODEL`, which wins."""

    @property
    def key_names(self) -> tuple[str, ...]:
        return tuple(provider.key_env for provider in self.providers.values() if provider.key_env)
