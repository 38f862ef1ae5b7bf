"""What the three APIs share: a caller's request, errors, and a reply that is pieced together for checks."""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.requests import Request

from tiltyard.compare.terms import OutcomeName
from tiltyard.config.project import describe_problems
from tiltyard.config.settings import GatewayRoute
from tiltyard.records.base import Record
from tiltyard.records.usage import Usage
from tiltyard.rollout.variants import Deployment

Json = dict[str, Any]


class WireError(Exception):
    """An error of the gateway's own."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class FeedbackRequest(Record):
    request_id: str
    accepted: bool | None = None
    checks: dict[str, bool | OutcomeName] | None = None


async def read_object(request: Request, largest_bytes: int) -> Json:
    too_large = WireError(413, "request_too_large", f"The body is larger than {largest_bytes:,} bytes.")
    if int(request.headers.get("content-length") or 0) > largest_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > largest_bytes:
            raise too_large
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise WireError(400, "invalid_json", "The body must be a JSON object.")
    return document


def checked_feedback(document: Json) -> FeedbackRequest:
    try:
        return FeedbackRequest.model_validate(document)
    except ValidationError as error:
        raise WireError(400, "invalid_feedback", f"{describe_problems(error, FeedbackRequest)}.") from None


def header_text(request: Request, name: str) -> str:
    """Starlette reads headers as Latin-1, and callers write them in UTF-8."""
    return request.headers.get(name, "").encode("latin-1").decode(errors="replace")


def objects_in(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    parts = objects_in(content)
    return "".join(text_of(part.get("text") or part.get("refusal") or part.get("content")) for part in parts)


def openai_usage(stated: Json, input_name: str, output_name: str) -> Usage | None:
    prompt, output = stated.get(input_name), stated.get(output_name)
    if not (isinstance(prompt, int) and isinstance(output, int)) or min(prompt, output) < 0:
        return None
    cached = min((stated.get(f"{input_name}_details") or {}).get("cached_tokens") or 0, prompt)
    return Usage(calls=1, input_tokens=prompt - cached, cache_read_tokens=cached, output_tokens=output)


_EVENT_END = re.compile(rb"\n\r?\n")
_DATA = re.compile(rb"^data: ?(.*?)\r?$", re.MULTILINE)
_MISSHAPEN = (ValueError, TypeError, AttributeError, KeyError, RecursionError)
_SAMPLING = ("temperature", "top_p", "top_k")


@dataclass
class RelayedCall:
    name: str = ""
    is_answered: bool = False
    """The provider ran it, so the reply does not wait for the caller."""
    pieces: list[str] = field(default_factory=list)

    def add(self, arguments: object) -> None:
        if arguments:
            self.pieces.append(
                arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
            )

    @property
    def traced(self) -> Json:
        return {"name": self.name, "arguments": "".join(self.pieces)}


@dataclass
class Transcript(ABC):
    error: str = ""
    finished: bool = False
    is_paused: bool = False
    usage: Usage | None = None
    model: str | None = None
    """The one that answered."""
    texts: dict[int, list[str]] = field(default_factory=dict)
    calls: dict[tuple[int, int], RelayedCall] = field(default_factory=dict)
    """By choice, and place in it."""
    _unended: bytes = b""

    @abstractmethod
    def take_reply(self, document: Json) -> None: ...

    @abstractmethod
    def take_event(self, event: Json) -> None: ...

    def is_for_the_caller(self, event: Json) -> bool:
        return True

    def say(self, text: str, choice: int = 0) -> None:
        self.texts.setdefault(choice, []).append(text)

    def note_model(self, document: Json) -> None:
        if isinstance(model := document.get("model"), str) and model:
            self.model = model

    @property
    def output(self) -> str | None:
        """What a caller is given for its tools is part of it, since a forbidden text can leave that way."""
        arguments = [call.pieces for call in self.calls.values() if not call.is_answered]
        parts = ("".join(pieces) for pieces in [*self.texts.values(), *arguments])
        return "\n".join(filter(None, parts)) if self.texts else None

    @property
    def is_final(self) -> bool:
        """It is one answer, and no step on the way to one."""
        is_waiting = self.is_paused or not all(call.is_answered for call in self.calls.values())
        return not is_waiting and len(self.texts) == 1

    def read_reply(self, body: bytes) -> None:
        self._read(body, is_event=False)
        self.finished = True
        if not self.texts:
            self.error = self.error or "bad_reply"

    def read_events(self, chunk: bytes) -> bytes:
        """Returns the events that `chunk` completes, and that the caller is to get."""
        data, start, kept = self._unended + chunk, 0, []
        for end in _EVENT_END.finditer(data, max(len(self._unended) - 2, 0)):
            event, start = data[start : end.end()], end.end()
            payload = b"\n".join(_DATA.findall(event))
            if payload == b"[DONE]":
                self.finished = True
            elif payload and not self._read(payload, is_event=True):
                continue
            kept.append(event)
        self._unended = data[start:]
        return b"".join(kept)

    def _read(self, payload: bytes, *, is_event: bool) -> bool:
        """Returns whether the caller is to get it."""
        try:
            document = json.loads(payload)
            if document.get("error") or document.get("type") == "error":
                self.error = "upstream_error"
            (self.take_event if is_event else self.take_reply)(document)
            return self.is_for_the_caller(document)
        except _MISSHAPEN:
            self.error = self.error or "bad_reply"
            return True


class ModelCall(ABC):
    """A caller's request in one API. It reaches the upstream in the same one."""

    route: ClassVar[GatewayRoute]

    def __init__(self, body: Json, headers: Headers) -> None:
        if not isinstance(body.get("model"), str):
            raise WireError(400, "missing_model", "Name a `model`. GET /v1/models lists them.")
        self.body, self.headers = body, headers
        self.name: str = body["model"]
        self.check()

    @abstractmethod
    def check(self) -> None:
        """Only what the gateway itself reads. All else is the upstream's to judge."""

    @abstractmethod
    def fit(self, request: Json, deployment: Deployment) -> None:
        """Put in the worker's instructions and its limit on tokens."""

    @abstractmethod
    def said(self) -> list[tuple[object, object]]:
        """The role and content of each part of the prompt."""

    @abstractmethod
    def history(self) -> list[Json]:
        """The conversation for a trace: each turn's `role`, and its `tool_calls`."""

    @abstractmethod
    def new_transcript(self) -> Transcript: ...

    @property
    def user(self) -> object:
        return self.body.get("safety_identifier") or self.body.get("user")

    @property
    def passed_headers(self) -> dict[str, str]:
        return {}

    @property
    def turns_reasoning_off(self) -> bool:
        return False

    @property
    def is_whole_conversation(self) -> bool:
        """No earlier turn is kept at the upstream alone."""
        return True

    @property
    def acts_upstream(self) -> bool:
        """The upstream changes something in answering it, which a shadow would do a second time."""
        return False

    def unseen(self) -> "ModelCall":
        """As it is sent for a shadow."""
        return self

    def adapted(self, deployment: Deployment) -> Json:
        """The worker's own settings win, and what its model refuses is left out, as when it was compared."""
        request = {**self.body, "model": deployment.model}
        if deployment.worker.temperature is not None:
            request["temperature"] = deployment.worker.temperature
        if deployment.quirks.refuses_sampling and not self.turns_reasoning_off:
            request = {key: value for key, value in request.items() if key not in _SAMPLING}
        self.fit(request, deployment)
        return request

    def prompt_text(self) -> str:
        return "\n\n".join(f"{role}: {text_of(content)}" for role, content in self.said())

    def trace(self, reply: Transcript) -> tuple[Json | None, int]:
        """With how many of its events came before the reply: one a turn, or one for each tool it calls."""
        earlier = self.history()
        count = sum(len(objects_in(turn.get("tool_calls"))) or 1 for turn in earlier)
        own = {"role": "assistant", "tool_calls": [call.traced for call in reply.calls.values()]}
        return {
            "raw": [*earlier, own],
            "complete": self.is_whole_conversation,
        } if reply.texts else None, count

    def require_objects(self, key: str) -> None:
        if objects_in(self.body.get(key)) != self.body.get(key):
            raise WireError(400, f"invalid_{key}", f"`{key}` must be a list of objects.")

    @classmethod
    def error_body(cls, error: WireError) -> Json:
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(error), "type": kind, "param": None, "code": error.code}}

    @classmethod
    def error_event(cls, error: WireError) -> bytes:
        return f"data: {json.dumps(cls.error_body(error))}\n\n".encode()
