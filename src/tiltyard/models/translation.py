"""Between our conversation records and pydantic-ai's."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from tiltyard.models.chat import Message, Reply, Request, Token, ToolCall
from tiltyard.models.faults import tidy_message
from tiltyard.records.base import printable
from tiltyard.records.usage import Usage
from tiltyard.records.workers import ProviderFault

_LONGEST_NAME = 200
_BAD_CALL = re.compile(r"MALFORMED_FUNCTION_CALL|UNEXPECTED_TOOL_CALL|TOO_MANY_TOOL_CALLS")


def to_messages(request: Request) -> list[ai.ModelMessage]:
    """Neighbouring user and tool messages become one turn, which strict chat templates insist on."""
    history: list[ai.ModelMessage] = []
    for is_reply, group in itertools.groupby(request.messages, lambda message: message.role == "assistant"):
        if is_reply:
            history += map(_earlier_reply, group)
        else:
            history.append(
                ai.ModelRequest(list(_request_parts(list(group))), instructions=request.system or None)
            )
    return history


def _request_parts(messages: list[Message]) -> Iterator[ai.ModelRequestPart]:
    content: list[str | ai.CachePoint] = []
    for message in messages:
        if message.answers is not None:
            yield ai.ToolReturnPart(message.answers.name, message.text, tool_call_id=message.answers.id)
        else:
            content += [message.text, ai.CachePoint()] if message.cache else [message.text]
    if content:
        yield ai.UserPromptPart(content[0] if len(content) == 1 and isinstance(content[0], str) else content)


def _earlier_reply(message: Message) -> ai.ModelMessage:
    if message.state is not None:
        return ai.ModelMessagesTypeAdapter.validate_json(message.state)[0]
    calls = [ai.ToolCallPart(call.name, call.arguments, tool_call_id=call.id) for call in message.calls]
    return ai.ModelResponse([ai.TextPart(message.text), *calls] if message.text or not calls else calls)


def to_parameters(request: Request, model: Model) -> ModelRequestParameters:
    tools = [
        ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.parameters)
        for tool in request.tools
    ]
    parameters = ModelRequestParameters(function_tools=tools)
    if request.json_schema is None or not model.profile.get("supports_json_schema_output"):
        return parameters
    shape = OutputObjectDefinition(request.json_schema, name="reply")
    return dataclasses.replace(parameters, output_mode="native", output_object=shape)


def from_response(response: ai.ModelResponse) -> Reply:
    if not (response.parts or response.finish_reason or response.usage.input_tokens):
        raise ValueError("it is empty")
    calls = tuple(
        ToolCall(id=part.tool_call_id, name=part.tool_name, arguments=_arguments(part))
        for part in response.parts
        if isinstance(part, ai.ToolCallPart)
    )
    texts = [part for part in response.parts if isinstance(part, ai.TextPart)]
    details = [response.provider_details or {}, *(text.provider_details or {} for text in texts)]
    counted = response.usage
    usage = Usage(
        calls=1,
        input_tokens=max(counted.input_tokens - counted.cache_read_tokens - counted.cache_write_tokens, 0),
        output_tokens=max(counted.output_tokens, 0),
        cache_read_tokens=max(counted.cache_read_tokens, 0),
        cache_write_tokens=max(counted.cache_write_tokens, 0),
        cost_usd=None if counted.cost is None or counted.cost < 0 else float(counted.cost),
    )
    model = printable(_storable(response.model_name or ""))[:_LONGEST_NAME] or None
    if fault := _why_broken_off(response):
        return Reply(fault=fault, usage=usage, model=model, retry_after=0 if fault.kind == "model" else None)
    return Reply(
        text=_storable("".join(part.content for part in texts)),
        calls=calls,
        tokens=tuple(_tokens(next((found["logprobs"] for found in details if found.get("logprobs")), []))),
        truncated=response.finish_reason == "length",
        usage=usage,
        state=ai.ModelMessagesTypeAdapter.dump_json([response]).decode() if calls else None,
        model=model,
    )


def _why_broken_off(response: ai.ModelResponse) -> ProviderFault | None:
    """Such a reply calls no tool, and would pass for the model's last word."""
    details = response.provider_details or {}
    reason = str(details.get("refusal") or details.get("finish_reason") or details.get("block_reason"))
    if _BAD_CALL.fullmatch(reason):
        return ProviderFault(kind="model", message=f"the model wrote an unusable tool call ({reason})")
    if response.finish_reason == "content_filter":
        message = tidy_message(f"the provider withheld the reply for its content ({reason})")
        return ProviderFault(kind="request", message=message)
    if "error" in (response.finish_reason, reason):
        return ProviderFault(kind="server", message=tidy_message(f"the reply was broken off ({reason})"))
    return None


def _storable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which nothing downstream could store."""
    return text.encode(errors="replace").decode()


def _arguments(call: ai.ToolCallPart) -> str:
    return call.args if isinstance(call.args, str) else call.args_as_json_str()


def _tokens(logprobs: Any) -> Iterator[Token]:
    if isinstance(logprobs, dict):
        tops = [top.get("candidates") for top in logprobs.get("top_candidates") or ()]
        places = list(itertools.zip_longest(logprobs.get("chosen_candidates") or (), tops))
    else:
        places = [(place, place.get("top_logprobs")) for place in logprobs]
    for chosen, others in places:
        text, logprob = _scored(chosen)
        yield Token(text=text, logprob=logprob, alternatives=tuple(map(_scored, others or ())))


def _scored(token: dict[str, Any]) -> tuple[str, float]:
    """Google leaves out a log-probability of zero. JSON cannot hold minus infinity."""
    return token.get("token") or "", max(token.get("logprob") or token.get("log_probability") or 0.0, -9999.0)
