"""One conversation format for every model, remote or in process."""

from typing import Any, Literal, Protocol

from pydantic import Field

from tiltyard.records.base import Record
from tiltyard.records.usage import Usage
from tiltyard.records.workers import ProviderFault


class Tool(Record):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON schema."""


class ToolCall(Record):
    id: str
    name: str
    arguments: str
    """JSON as the model wrote it, so perhaps not JSON at all."""


class Message(Record):
    role: Literal["user", "assistant", "tool"] = "user"
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    answers: ToolCall | None = None
    """The call that a `tool` message is the result of."""
    cache: bool = False
    """The prompt up to the end of this user message will be sent again."""
    state: str | None = None
    """Opaque. Reasoning models need their own signed thoughts back."""


class Request(Record):
    messages: tuple[Message, ...]
    system: str = ""
    tools: tuple[Tool, ...] = ()
    json_schema: dict[str, Any] | None = None
    """Enforced only where the provider can: describe the format in the prompt too, and validate the reply."""
    top_logprobs: int = Field(default=0, ge=0, le=20)
    """Alternatives wanted for each token, where the provider gives them."""
    cache: bool = False
    """This conversation will grow, so all of it is worth caching."""
    max_tokens: int | None = None
    temperature: float | None = None
    seed: int | None = None
    timeout: float = 600
    """Seconds for one try."""


class Token(Record):
    text: str
    logprob: float
    alternatives: tuple[tuple[str, float], ...] = ()
    """The likeliest tokens at this place, each with its log-probability."""


class Reply(Record):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    tokens: tuple[Token, ...] = ()
    """Empty unless log-probabilities were asked for, and given."""
    truncated: bool = False
    """It ran into the limit on output tokens."""
    usage: Usage = Field(default_factory=Usage)
    fault: ProviderFault | None = None
    retry_after: float | None = None
    """Another try after this many seconds is expected to work."""
    state: str | None = None
    model: str | None = None
    """The one that answered, as the provider names it."""

    def as_message(self) -> Message:
        return Message(role="assistant", text=self.text, calls=self.calls, state=self.state)


class Model(Protocol):
    name: str
    supports_tools: bool

    def check(self) -> None:
        """Spend nothing. Raise `UsageError` for a missing key or package."""

    async def send(self, request: Request) -> Reply:
        """One try, unrecorded: use `calls.ask`. Whatever the provider does wrong is the reply's `fault`."""
