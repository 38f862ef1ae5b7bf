"""A model behind an HTTP API."""

import asyncio
import re
from importlib import import_module

from tiltyard.config.secrets import REDACTED
from tiltyard.models.chat import Reply, Request
from tiltyard.models.endpoints import Endpoint
from tiltyard.models.prices import cost_of
from tiltyard.records.providers import ModelSettings
from tiltyard.records.usage import Usage

# Settings that a request can do without: how a provider names each when refusing it, and its neutral value.
_OPTIONAL = {
    "top_logprobs": (r"log_?probs", 0),
    "json_schema": (r"response_?format|json_?schema|response_?schema|output_config|grammar", None),
    "temperature": (r"temperature", None),
    "seed": (r"\bseed\b", None),
}


class RemoteModel:
    supports_tools = True

    def __init__(self, endpoint: Endpoint, name: str, settings: ModelSettings) -> None:
        self.endpoint = endpoint
        self.name = name
        self._settings = settings
        self._refused: dict[str, object] = {}

    def check(self) -> None:
        self.endpoint.key()

    async def send(self, request: Request) -> Reply:
        # The client takes seconds to import, and other attempts share this event loop.
        client = await asyncio.to_thread(import_module, "tiltyard.models.client")
        request = request.model_copy(update=self._refused)
        reply: Reply = await client.send_once(self.endpoint, self.name, request)
        if reply.fault is None:
            return reply.model_copy(update={"usage": self._priced(reply.usage)})
        if key := self.endpoint.key():
            fault = reply.fault.model_copy(update={"message": reply.fault.message.replace(key, REDACTED)})
            reply = reply.model_copy(update={"fault": fault})
        return reply.model_copy(update={"retry_after": 0.0}) if self._learn_refusal(request, reply) else reply

    def _priced(self, usage: Usage) -> Usage:
        cost = cost_of(usage, self.name, self._settings, self.endpoint.provider)
        # A server that counts no tokens has not thereby made the call free.
        is_free = cost_of(Usage(output_tokens=1000), self.name, self._settings, self.endpoint.provider) == 0
        return usage.model_copy(update={"cost_usd": cost if usage.tokens or is_free else None})

    def _learn_refusal(self, request: Request, reply: Reply) -> bool:
        """Leave out of later requests whatever optional setting the provider has just refused."""
        if reply.fault is None or reply.fault.status not in (400, 403, 422):
            return False
        refused = {
            field: neutral
            for field, (wording, neutral) in _OPTIONAL.items()
            if getattr(request, field) != neutral and re.search(wording, reply.fault.message, re.IGNORECASE)
        }
        self._refused |= refused
        return bool(refused)
