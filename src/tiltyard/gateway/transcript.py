"""What an upstream said, pieced together for the checks. The caller gets the upstream's own bytes."""

import json
import re
from dataclasses import dataclass, field

from tiltyard.gateway.wire import Json, text_of
from tiltyard.records.usage import Usage

_EVENT_END = re.compile(rb"\n\r?\n")
_DATA = re.compile(rb"^data: ?(.*?)\r?$", re.MULTILINE)
_MISSHAPEN = (ValueError, TypeError, AttributeError, KeyError, RecursionError)


@dataclass
class _Call:
    name: str = ""
    arguments: list[str] = field(default_factory=list)


@dataclass
class Transcript:
    error: str = ""
    finished: bool = False
    usage: Usage | None = None
    model: str | None = None
    """The one that answered."""
    _texts: dict[int, list[str]] = field(default_factory=dict)
    _calls: dict[tuple[int, int], _Call] = field(default_factory=dict)
    _unended: bytes = b""

    @property
    def output(self) -> str | None:
        """Tool arguments are part of it, since a forbidden text can leave that way too."""
        texts = ["".join(pieces) for pieces in self._texts.values()]
        arguments = ["".join(call.arguments) for call in self._calls.values()]
        return "\n".join(filter(None, [*texts, *arguments])) if self._texts else None

    @property
    def is_final(self) -> bool:
        """It is one answer, and no step on the way to one."""
        return not self._calls and len(self._texts) == 1

    def trace(self, chat: Json) -> Json | None:
        if not self._texts:
            return None
        calls = [{"name": call.name, "arguments": "".join(call.arguments)} for call in self._calls.values()]
        said = [
            {key: each[key] for key in ("role", "tool_calls") if key in each} for each in chat["messages"]
        ]
        return {"raw": [*said, {"role": "assistant", "tool_calls": calls}], "complete": True}

    def read_reply(self, body: bytes) -> None:
        self._read(body)
        self.finished = True
        if not self._texts:
            self.error = self.error or "bad_reply"

    def read_events(self, chunk: bytes, *, keep_usage: bool) -> bytes:
        """Returns the events that `chunk` completes, without the usage event unless the caller asked."""
        data, start, kept = self._unended + chunk, 0, []
        for end in _EVENT_END.finditer(data, max(len(self._unended) - 2, 0)):
            event, start = data[start : end.end()], end.end()
            payload = b"\n".join(_DATA.findall(event))
            if payload == b"[DONE]":
                self.finished = True
            elif payload and self._read(payload) and not keep_usage:
                continue
            kept.append(event)
        self._unended = data[start:]
        return b"".join(kept)

    def _read(self, payload: bytes) -> bool:
        """Returns whether it held nothing but usage."""
        try:
            document = json.loads(payload)
            if document.get("error"):
                self.error = "upstream_error"
            for choice in document.get("choices") or ():
                self._read_choice(choice)
            if usage := document.get("usage"):
                self.usage = _usage(usage)
            if isinstance(model := document.get("model"), str) and model:
                self.model = model
            return bool(usage) and not document.get("choices") and not document.get("error")
        except _MISSHAPEN:
            self.error = "bad_reply"
            return False

    def _read_choice(self, choice: Json) -> None:
        index, message = choice.get("index", 0), choice.get("message") or choice.get("delta") or {}
        self._texts.setdefault(index, []).append(text_of(message.get("content") or message.get("refusal")))
        self.finished |= bool(choice.get("finish_reason"))
        for position, part in enumerate(message.get("tool_calls") or ()):
            call = self._calls.setdefault((index, part.get("index", position)), _Call())
            function = part.get("function") or part.get("custom") or {}
            call.name = call.name or str(function.get("name") or "")
            arguments = function.get("arguments") or function.get("input") or ""
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))


def count_events(chat: Json) -> int:
    """In a trace, a message is one event, or one for each tool that it calls."""
    calls = (message.get("tool_calls") for message in chat["messages"])
    return sum(len(each) if each and isinstance(each, list) else 1 for each in calls)


def _usage(stated: Json) -> Usage | None:
    prompt, output = stated.get("prompt_tokens"), stated.get("completion_tokens")
    if not (isinstance(prompt, int) and isinstance(output, int)) or min(prompt, output) < 0:
        return None
    cached = min((stated.get("prompt_tokens_details") or {}).get("cached_tokens") or 0, prompt)
    return Usage(calls=1, input_tokens=prompt - cached, cache_read_tokens=cached, output_tokens=output)
