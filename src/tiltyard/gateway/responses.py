"""OpenAI's Responses."""

import json

from tiltyard.gateway.wire import (
    Json,
    ModelCall,
    RelayedCall,
    Transcript,
    WireError,
    objects_in,
    openai_usage,
    text_of,
)
from tiltyard.rollout.variants import Deployment

_RUN_BY_THE_PROVIDER = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def _tool_call(item: Json) -> RelayedCall | None:
    kind = str(item.get("type"))
    if not kind.endswith(("_call", "_approval_request")):
        return None
    tool = kind.removesuffix("_call")
    call = RelayedCall(str(item.get("name") or tool), is_answered=tool in _RUN_BY_THE_PROVIDER)
    call.add(next((item[key] for key in ("arguments", "input", "action", "operation") if key in item), ""))
    return call


class ResponsesTranscript(Transcript):
    def take_reply(self, document: Json) -> None:
        if document.get("error") or document.get("status") == "failed":
            self.error = "upstream_error"
        # Some servers end a stream without repeating its output.
        if output := document["output"]:
            self.texts.clear()
            self.calls.clear()
        self.say("")
        for index, item in enumerate(output or ()):
            self._take_call(index, item)
            if item.get("type") == "message":
                self.say(text_of(item.get("content")))
        if usage := document.get("usage"):
            self.usage = openai_usage(usage, "input_tokens", "output_tokens")
        self.note_model(document)

    def take_event(self, event: Json) -> None:
        kind, index = event.get("type"), event.get("output_index", 0)
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self.say(text_of(event["delta"]))
        elif kind in ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta"):
            self.calls.setdefault((0, index), RelayedCall()).add(event["delta"])
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self.say("")
            self._take_call(index, event["item"])
        elif kind in _ENDINGS:
            self.take_reply({"output": [], **event["response"]})
            self.finished = True

    def _take_call(self, index: int, item: Json) -> None:
        if call := _tool_call(item):
            self.calls[0, index] = call


class ResponsesCall(ModelCall):
    route = "responses"

    def check(self) -> None:
        if not isinstance(self.body.get("input", ""), str):
            self.require_objects("input")
        if not isinstance(self.body.get("instructions") or "", str):
            raise WireError(400, "invalid_instructions", "`instructions` must be a string.")
        if self.body.get("background"):
            message = "The gateway cannot check a reply that it does not see. Leave out `background`."
            raise WireError(400, "unsupported_background", message)

    @property
    def turns_reasoning_off(self) -> bool:
        return any(each.get("effort") == "none" for each in objects_in([self.body.get("reasoning")]))

    @property
    def is_whole_conversation(self) -> bool:
        refers = any(item.get("type") == "item_reference" for item in self._items)
        return not (refers or self.body.get("previous_response_id") or self.body.get("conversation"))

    @property
    def acts_upstream(self) -> bool:
        uses_mcp = any(tool.get("type") == "mcp" for tool in objects_in(self.body.get("tools")))
        return uses_mcp or bool(self.body.get("conversation"))

    def fit(self, request: Json, deployment: Deployment) -> None:
        worker = deployment.worker
        if worker.instructions:
            request["instructions"] = "\n\n".join(
                filter(None, [worker.instructions, request.get("instructions")])
            )
        if worker.max_tokens is not None:
            request["max_output_tokens"] = worker.max_tokens

    def unseen(self) -> ModelCall:
        return ResponsesCall({**self.body, "store": False}, self.headers)

    def said(self) -> list[tuple[object, object]]:
        items = [
            (item.get("role", "tool"), item.get("content") or item.get("output")) for item in self._items
        ]
        return [each for each in [("system", self.body.get("instructions")), *items] if each[1]]

    def history(self) -> list[Json]:
        steps: list[Json] = []
        for item in self._items:
            if call := _tool_call(item):
                steps.append({"role": "assistant", "tool_calls": [call.traced]})
            elif "role" in item or str(item.get("type")).endswith("_output"):
                steps.append({"role": item.get("role", "tool")})
        return steps

    def new_transcript(self) -> Transcript:
        return ResponsesTranscript()

    @classmethod
    def error_event(cls, error: WireError) -> bytes:
        """The API states its errors at the top of the event, and the official client looks under `error`."""
        event = {"type": "error", "code": error.code, "message": str(error), **cls.error_body(error)}
        return f"event: error\ndata: {json.dumps(event)}\n\n".encode()

    @property
    def _items(self) -> list[Json]:
        given = self.body.get("input", [])
        return [{"role": "user", "content": given}] if isinstance(given, str) else given
