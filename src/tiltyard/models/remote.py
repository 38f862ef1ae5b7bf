"""A model behind an HTTP API."""

import asyncio
import re
from dataclasses import replace
from importlib import import_module

from tiltyard.config.secrets import REDACTED
from tiltyard.models.chat import Reply, Request
from tiltyard.models.endpoints import Endpoint
from tiltyard.models.prices import cost_of_answer
from tiltyard.models.truncation import cut_prompt
from tiltyard.records.providers import ModelSettings

# Settings that a request can do without: how a provider names each when refusing it, and its neutral value.
_OPTIONAL = {
    "top_logprobs": (r"log_?probs", 0),
    "json_schema": (r"response_?format|json_?schema|response_?schema|output_config|grammar", None),
    "temperature": (r"temperature", None),
    "seed": (r"\bseed\b", None),
}
_UNKNOWN_SETTING = re.compile(r"unsupported|not (supported|permitted)|unrecogni[sz]ed|unknown", re.IGNORECASE)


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
        endpoint, request = self.endpoint, request.model_copy(update=self._refused)
        reply: Reply = await client.send_once(endpoint, self.name, request)
        if reply.fault is None or reply.usage.tokens:
            reply = self._accounted_for(request, reply)
        if reply.fault is None:
            return reply
        if key := self.endpoint.key():
            fault = reply.fault.model_copy(update={"message": reply.fault.message.replace(key, REDACTED)})
            reply = reply.model_copy(update={"fault": fault})
        has_learnt = self._learn_refusal(request, reply) or self._learn_limit_name(endpoint, reply)
        return reply.model_copy(update={"retry_after": 0.0}) if has_learnt else reply

    def _accounted_for(self, request: Request, reply: Reply) -> Reply:
        provider = self.endpoint.provider
        cost = cost_of_answer(reply.usage, self.name, reply.model, self._settings, provider)
        reply = reply.model_copy(update={"usage": reply.usage.model_copy(update={"cost_usd": cost})})
        if self.endpoint.may_cut_prompts and (fault := cut_prompt(request, reply.usage, provider)):
            # It answered a question that nobody asked, so its edits must not be made.
            return Reply(fault=fault, usage=reply.usage, model=reply.model)
        return reply

    def _learn_limit_name(self, tried: Endpoint, reply: Reply) -> bool:
        """A deployment's name does not tell which model is behind it."""
        name = tried.limit_name_for(self.name)
        if tried.limit_name or reply.fault is None or reply.fault.status not in (400, 422):
            return False
        if not (name in reply.fault.message and _UNKNOWN_SETTING.search(reply.fault.message)):
            return False
        self.endpoint = replace(
            tried, limit_name="max_completion_tokens" if name == "max_tokens" else "max_tokens"
        )
        return True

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
