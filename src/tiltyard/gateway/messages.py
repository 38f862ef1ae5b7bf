"""Anthropic's Messages."""

import json
from dataclasses import dataclass, field

from tiltyard.gateway.wire import Json, ModelCall, RelayedCall, Transcript, WireError, objects_in, text_of
from tiltyard.records.usage import Usage
from tiltyard.rollout.variants import Deployment

_VERSION = "2023-06-01"
_COUNTS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    504: "timeout_error",
}


def _tool_call(block: Json) -> RelayedCall | None:
    """The provider itself runs a `server_tool_use` or an `mcp_tool_use`."""
    if not str(block.get("type")).endswith("tool_use"):
        return None
    call = RelayedCall(str(block.get("name") or ""), is_answered=block["type"] != "tool_use")
    call.add(block.get("input"))
    return call


@dataclass
class MessagesTranscript(Transcript):
    _counts: dict[str, int] = field(default_factory=dict)

    def take_reply(self, document: Json) -> None:
        for index, block in enumerate(document["content"]):
            self._take_block(index, block)
        self.say("")
        self.is_paused = document.get("stop_reason") == "pause_turn"
        self._count(document.get("usage") or {})
        self.note_model(document)

    def take_event(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self.take_reply({"content": [], **event["message"]})
                self.usage = None  # The output is not counted until the end.
            case "content_block_start":
                self._take_block(event["index"], event["content_block"])
            case "content_block_delta" if call := self.calls.get((0, event["index"])):
                call.add(event["delta"].get("partial_json"))
            case "content_block_delta":
                self.say(text_of(event["delta"].get("text")))
            case "message_delta":
                self.is_paused = event["delta"].get("stop_reason") == "pause_turn"
                self._count(event.get("usage") or {})
            case "message_stop":
                self.finished = True

    def _take_block(self, index: int, block: Json) -> None:
        if call := _tool_call(block):
            self.calls[0, index] = call
        elif block.get("type") == "text":
            self.say(text_of(block.get("text")))

    def _count(self, stated: Json) -> None:
        """A stream's later counts are totals, and leave out what has not changed."""
        for theirs, ours in _COUNTS.items():
            if isinstance(count := stated.get(theirs), int) and count >= 0:
                self._counts[ours] = count
        if {"input_tokens", "output_tokens"} <= self._counts.keys():
            self.usage = Usage.model_validate({"calls": 1, **self._counts})


class MessagesCall(ModelCall):
    route = "messages"

    def check(self) -> None:
        self.require_objects("messages")
        if not isinstance(self.body.get("system") or "", str):
            self.require_objects("system")

    @property
    def user(self) -> object:
        return next((each.get("user_id") for each in objects_in([self.body.get("metadata")])), None)

    @property
    def acts_upstream(self) -> bool:
        return bool(self.body.get("mcp_servers") or self.body.get("container"))

    @property
    def passed_headers(self) -> dict[str, str]:
        """These two choose the API's version and features, so the body means nothing without them."""
        given = {
            name: ",".join(self.headers.getlist(name)) for name in ("anthropic-version", "anthropic-beta")
        }
        return {"anthropic-version": _VERSION} | {
            name: text for name, text in given.items() if text and text.isascii()
        }

    def fit(self, request: Json, deployment: Deployment) -> None:
        worker, system = deployment.worker, request.get("system")
        if worker.instructions and isinstance(system, list):
            request["system"] = [{"type": "text", "text": worker.instructions}, *system]
        elif worker.instructions:
            request["system"] = "\n\n".join(filter(None, [worker.instructions, system]))
        if worker.max_tokens is not None:
            request["max_tokens"] = worker.max_tokens

    def said(self) -> list[tuple[object, object]]:
        system = [("system", self.body["system"])] if self.body.get("system") else []
        return [*system, *((each.get("role"), each.get("content")) for each in self.body["messages"])]

    def history(self) -> list[Json]:
        steps: list[Json] = []
        for message in self.body["messages"]:
            blocks = objects_in(message.get("content"))
            calls = [call.traced for call in map(_tool_call, blocks) if call]
            results = [{"role": "tool"} for block in blocks if block.get("type") == "tool_result"]
            steps += results or [{"role": message.get("role"), "tool_calls": calls}]
        return steps

    def new_transcript(self) -> Transcript:
        return MessagesTranscript()

    @classmethod
    def error_body(cls, error: WireError) -> Json:
        kind = _ERROR_TYPES.get(error.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": str(error), "code": error.code}}

    @classmethod
    def error_event(cls, error: WireError) -> bytes:
        return f"event: error\ndata: {json.dumps(cls.error_body(error))}\n\n".encode()
