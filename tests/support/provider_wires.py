"""A scripted reply in each of four wire formats: as one document, and as a stream of events."""

import itertools
import json

_serial = itertools.count(1)


def _id(prefix):
    return f"{prefix}_{next(_serial)}"


def _openai_logprobs(say):
    def scored(token, logprob):
        return {"token": token, "logprob": logprob, "bytes": list(token.encode())}

    return [
        scored(token, rivals[token]) | {"top_logprobs": [scored(*rival) for rival in rivals.items()]}
        for token, rivals in say.logprobs
    ]


def chat(say, request):
    calls = [
        {
            "index": index,
            "id": _id("call"),
            "type": "function",
            "function": {"name": call.name, "arguments": call.json},
        }
        for index, call in enumerate(say.calls)
    ]
    ending = {
        "finish_reason": say.ending or ("length" if say.truncated else "tool_calls" if calls else "stop")
    }
    if say.logprobs and request.body.get("logprobs"):
        ending["logprobs"] = {"content": _openai_logprobs(say)}
    usage = say.tokens and {
        "prompt_tokens": say.tokens.prompt,
        "completion_tokens": say.tokens.output,
        "total_tokens": say.tokens.prompt + say.tokens.output,
        "prompt_tokens_details": {"cached_tokens": say.tokens.cached},
        "completion_tokens_details": {"reasoning_tokens": say.tokens.reasoning},
        **({} if say.cost is None else {"cost": say.cost}),
    }
    head = {"id": _id("chatcmpl"), "created": 1_800_000_000, "model": say.model or request.model}
    tool_calls = {"tool_calls": calls} if calls else {}
    message = {"role": "assistant", "content": say.text, **tool_calls}
    if say.reasoning_details:
        message["reasoning_details"] = say.reasoning_details
    choices = [{"index": 0, "message": message, **ending}]
    deltas = [
        {"role": "assistant"},
        *({"content": piece} for piece in say.pieces),
        *filter(None, [tool_calls]),
    ]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, **ending}]})
    if (request.body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]
    return head | {"object": "chat.completion", "choices": choices, "usage": usage}, [*events, "[DONE]"]


def responses(say, request):
    items = [
        {
            "type": "function_call",
            "id": _id("fc"),
            "call_id": _id("call"),
            "name": call.name,
            "arguments": call.json,
        }
        for call in say.calls
    ]
    if say.text or not items:
        logprobs = _openai_logprobs(say) if request.body.get("top_logprobs") else []
        part = {"type": "output_text", "text": say.text or "", "annotations": [], "logprobs": logprobs}
        items.insert(0, {"type": "message", "id": _id("msg"), "role": "assistant", "content": [part]})
    head = {
        "id": _id("resp"),
        "object": "response",
        "created_at": 1_800_000_000,
        "model": say.model or request.model,
    }
    document = head | {
        "status": "incomplete" if say.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if say.truncated else None,
        "output": [item | {"status": "completed"} for item in items],
        "usage": {
            "input_tokens": say.tokens.prompt,
            "input_tokens_details": {"cached_tokens": say.tokens.cached},
            "output_tokens": say.tokens.output,
            "output_tokens_details": {"reasoning_tokens": say.tokens.reasoning},
            "total_tokens": say.tokens.prompt + say.tokens.output,
        },
    }
    events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(document["output"]):
        is_text = item["type"] == "message"
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        events.append(
            {
                "type": "response.output_item.added",
                **place,
                "item": item | {"content": []} if is_text else item,
            }
        )
        events += [
            {"type": "response.output_text.delta", **place, "delta": piece} for piece in say.pieces if is_text
        ]
        events.append({"type": "response.output_item.done", **place, "item": item})
    events.append({"type": f"response.{document['status']}", "response": document})
    return document, [event | {"sequence_number": number} for number, event in enumerate(events)]


def anthropic(say, request):
    blocks = [{"type": "text", "text": say.text}] if say.text else []
    blocks += [
        {"type": "tool_use", "id": _id("toolu"), "name": call.name, "input": call.arguments}
        for call in say.calls
    ]
    stop = {
        "stop_reason": say.ending
        or ("max_tokens" if say.truncated else "tool_use" if say.calls else "end_turn")
    }
    usage = {
        "input_tokens": say.tokens.prompt - say.tokens.cached,
        "cache_read_input_tokens": say.tokens.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": say.tokens.output,
    }
    head = {"id": _id("msg"), "type": "message", "role": "assistant", "model": say.model or request.model}
    opening = head | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in say.pieces]
        else:
            empty, deltas = (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
            )
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": say.tokens.output}})
    return head | stop | {"content": blocks, "usage": usage}, [*events, {"type": "message_stop"}]


def google(say, request):
    def document(parts, **candidate):
        candidates = [{"index": 0, "content": {"role": "model", "parts": parts}, **candidate}]
        return {"candidates": candidates, "modelVersion": say.model or request.model}

    def scored(token, logprob):
        return {"token": token, "logProbability": logprob}

    ending = {"finishReason": say.ending or ("MAX_TOKENS" if say.truncated else "STOP")}
    if say.logprobs and request.body.get("generationConfig", {}).get("responseLogprobs"):
        ending["logprobsResult"] = {
            "chosenCandidates": [scored(token, rivals[token]) for token, rivals in say.logprobs],
            "topCandidates": [
                {"candidates": [scored(*rival) for rival in rivals.items()]} for _, rivals in say.logprobs
            ],
        }
    usage = {
        "promptTokenCount": say.tokens.prompt,
        "cachedContentTokenCount": say.tokens.cached,
        "candidatesTokenCount": say.tokens.output - say.tokens.reasoning,
        "thoughtsTokenCount": say.tokens.reasoning,
        "totalTokenCount": say.tokens.prompt + say.tokens.output,
    }
    calls = [
        {"functionCall": {"name": call.name, "args": call.arguments}, "thoughtSignature": "c2lnbmVk"}
        for call in say.calls
    ]
    whole = document([{"text": say.text}, *calls] if say.text else calls, **ending) | {"usageMetadata": usage}
    last = document(calls or [{"text": ""}], **ending) | {"usageMetadata": usage}
    return whole, [*(document([{"text": piece}]) for piece in say.pieces), last]


def error(fail, wire):
    kind, google_status = {
        400: ("invalid_request_error", "INVALID_ARGUMENT"),
        401: ("authentication_error", "UNAUTHENTICATED"),
        429: ("rate_limit_error", "RESOURCE_EXHAUSTED"),
    }.get(fail.status, ("api_error", "INTERNAL"))
    if wire == "google":
        return {"error": {"code": fail.status, "status": google_status, "message": fail.message}}
    return {"type": "error", "error": {"type": fail.code or kind, "code": fail.code, "message": fail.message}}


WIRES = {"chat": chat, "responses": responses, "anthropic": anthropic, "google": google}
