"""OpenAI's Chat Completions."""

from dataclasses import dataclass

from tiltyard.gateway.wire import Json, ModelCall, RelayedCall, Transcript, WireError, openai_usage, text_of
from tiltyard.rollout.variants import Deployment


@dataclass
class ChatTranscript(Transcript):
    keep_usage: bool = False
    """The gateway always asks a stream for its usage, and passes that on only if the caller asked too."""

    def take_reply(self, document: Json) -> None:
        for choice in document.get("choices") or ():
            self._take_choice(choice)
        if usage := document.get("usage"):
            self.usage = openai_usage(usage, "prompt_tokens", "completion_tokens")
        self.note_model(document)

    def take_event(self, event: Json) -> None:
        self.take_reply(event)

    def is_for_the_caller(self, event: Json) -> bool:
        return bool(self.keep_usage or not event.get("usage") or event.get("choices") or event.get("error"))

    def _take_choice(self, choice: Json) -> None:
        index, message = choice.get("index", 0), choice.get("message") or choice.get("delta") or {}
        self.say(text_of(message.get("content") or message.get("refusal")), index)
        self.finished |= bool(choice.get("finish_reason"))
        for position, part in enumerate(message.get("tool_calls") or ()):
            call = self.calls.setdefault((index, part.get("index", position)), RelayedCall())
            function = part.get("function") or part.get("custom") or {}
            call.name = call.name or str(function.get("name") or "")
            call.add(function.get("arguments") or function.get("input"))


class ChatCall(ModelCall):
    route = "chat"

    def check(self) -> None:
        self.require_objects("messages")
        if not isinstance(self.body.get("stream_options") or {}, dict):
            raise WireError(400, "invalid_stream_options", "`stream_options` must be an object.")

    @property
    def turns_reasoning_off(self) -> bool:
        return self.body.get("reasoning_effort") == "none"

    def fit(self, request: Json, deployment: Deployment) -> None:
        worker = deployment.worker
        if worker.instructions:
            request["messages"] = [{"role": "system", "content": worker.instructions}, *request["messages"]]
        if "max_completion_tokens" in request or deployment.quirks.refuses_max_tokens:
            limit_name = "max_completion_tokens"
        elif "max_tokens" in request:
            limit_name = "max_tokens"
        else:
            limit_name = deployment.endpoint.limit_name_for(deployment.model)
        older_limit = request.pop("max_tokens", None)
        if (limit := worker.max_tokens or request.get(limit_name) or older_limit) is not None:
            request[limit_name] = limit
        if request.get("stream"):
            request["stream_options"] = {**(request.get("stream_options") or {}), "include_usage": True}

    def said(self) -> list[tuple[object, object]]:
        return [(each.get("role"), each.get("content")) for each in self.body["messages"]]

    def history(self) -> list[Json]:
        return [
            {key: each[key] for key in ("role", "tool_calls") if key in each}
            for each in self.body["messages"]
        ]

    def new_transcript(self) -> Transcript:
        return ChatTranscript(keep_usage=bool((self.body.get("stream_options") or {}).get("include_usage")))
