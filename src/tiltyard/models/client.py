"""One HTTP request to a provider, through pydantic-ai's direct API. Slow to import."""

import asyncio
import contextlib
import json
import re
import ssl
import warnings
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import httpx2
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import (
    DeprecatedModelWarning,
    ModelHTTPError,
    ModelRequestRejectedError,
    UnsupportedSettingWarning,
)
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from tiltyard.models.chat import Reply, Request
from tiltyard.models.endpoints import Endpoint
from tiltyard.models.faults import classify_fault, tidy_message
from tiltyard.models.translation import from_response, to_messages, to_parameters
from tiltyard.records.usage import Usage
from tiltyard.records.workers import FaultKind, ProviderFault

CONNECT_SECONDS = 15
# Without a key of its own, an SDK would send this server the one that it finds in the environment.
_NO_KEY = "no-key"
_REFUSED = Usage(calls=1, cost_usd=0.0)
_PERHAPS_BILLED = Usage(calls=1)


async def send_once(endpoint: Endpoint, name: str, request: Request) -> Reply:
    """Each call has its own connection, so that a model belongs to no event loop and needs no closing."""
    # Settings that a model ignores are no news to whoever runs a race.
    for category in (UnsupportedSettingWarning, DeprecatedModelWarning):
        warnings.filterwarnings("ignore", category=category)
    warnings.filterwarnings("ignore", category=UserWarning, module=r"pydantic_ai\b")
    limits = httpx2.Timeout(max(request.timeout, 0) + CONNECT_SECONDS, connect=CONNECT_SECONDS)
    errors: list[object] = []
    hooks: dict[str, list[Any]] = {"response": [partial(_look_for_error, errors)]}
    async with httpx2.AsyncClient(verify=_certificates(), timeout=limits, event_hooks=hooks) as http:
        reply = await _exchange(endpoint, _connect(endpoint, name, http), request)
    if reply is None:
        return await send_once(replace(endpoint, responses=True), name, request)
    if errors:
        usage = reply.usage if reply.usage.tokens else _PERHAPS_BILLED
        return Reply(fault=_fault_in(errors[-1]), usage=usage, model=reply.model)
    return reply


async def _exchange(endpoint: Endpoint, model: Model, request: Request) -> Reply | None:
    """None if the request has to go through Responses."""
    messages, parameters = to_messages(request), to_parameters(request, model)
    try:
        async with asyncio.timeout(request.timeout):
            response = await model_request(
                model,
                messages,
                model_settings=_settings(endpoint, request),
                model_request_parameters=parameters,
                instrument=False,
            )
        return from_response(response)
    except ModelHTTPError as error:
        return _refusal(error)
    except ModelRequestRejectedError as error:
        # The client sends no tools to a model that takes them only through Responses, proxy or not.
        if "Responses" in str(error) and not endpoint.responses:
            return None
        return _failure("request", str(error))
    except TimeoutError:
        return _failure("network", f"{endpoint.provider} gave no answer within {request.timeout:.3g} s")
    except Exception as error:  # Given a malformed reply, the SDKs raise nearly anything.
        return _breakdown(error, endpoint)


async def _look_for_error(errors: list[object], response: httpx2.Response) -> None:
    """A gateway sends status 200 before it knows the outcome, and the SDKs lose what it says then."""
    if not response.is_success or "json" not in response.headers.get("content-type", ""):
        return
    with contextlib.suppress(ValueError, AttributeError, LookupError, TypeError, RecursionError):
        document = json.loads(await response.aread())
        if error := document.get("error") or document["choices"][0]["error"]:
            errors.append(error)


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _connect(endpoint: Endpoint, name: str, http: httpx2.AsyncClient) -> Model:
    access: dict[str, Any] = {
        "base_url": endpoint.base_url,
        "api_key": endpoint.key() or _NO_KEY,
        "http_client": http,
    }
    if endpoint.api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(name, provider=AnthropicProvider(**access))
    if endpoint.api == "google":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel(name, provider=GoogleProvider(**access))

    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    if endpoint.responses:
        return OpenAIResponsesModel(name, provider=OpenAIProvider(**access))
    # OpenRouter's client needs the vendor in the model's name.
    if endpoint.is_openrouter and "/" in name:
        from pydantic_ai.providers.openrouter import OpenRouterProvider

        from tiltyard.models.openrouter import ProxiedOpenRouterModel

        return ProxiedOpenRouterModel(name, provider=OpenRouterProvider(**access))
    is_newer = endpoint.limit_name_for(name) == "max_completion_tokens"
    profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=is_newer)
    return OpenAIChatModel(name, provider=OpenAIProvider(**access), profile=profile)


def _settings(endpoint: Endpoint, request: Request) -> ModelSettings:
    settings: dict[str, object] = request.model_dump(
        include={"max_tokens", "temperature", "seed"}, exclude_none=True
    )
    settings["max_retries"] = 0
    if request.cache:
        settings["cache"] = True
    if request.top_logprobs and endpoint.api != "anthropic":
        settings |= {f"{endpoint.api}_logprobs": True, f"{endpoint.api}_top_logprobs": request.top_logprobs}
    if endpoint.responses:
        settings["openai_store"] = False
    return cast(ModelSettings, settings)


def _refusal(error: ModelHTTPError) -> Reply:
    fault = _fault_in(error.body, error.status_code)
    can_pass = fault.kind in ("rate_limit", "server")
    usage = _PERHAPS_BILLED if error.in_stream else _REFUSED
    return Reply(fault=fault, usage=usage, retry_after=_retry_after(error) if can_pass else None)


def _fault_in(body: object, status: int | None = None) -> ProviderFault:
    if status is None and isinstance(body, dict) and re.fullmatch(r"[45]\d\d", str(body.get("code"))):
        status = int(body["code"])
    return classify_fault(_message_in(body) or "no message", status, details=str(body))


def _message_in(said: object) -> str:
    """OpenRouter says "Provider returned error", and keeps that provider's own body in `metadata.raw`."""
    if not isinstance(said, dict):
        return str(said or "")
    metadata = said.get("metadata")
    if isinstance(metadata, dict) and (raw := metadata.get("raw")):
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            raw = json.loads(raw)
        return f"{metadata.get('provider_name') or 'The provider behind it'}: {_message_in(raw)}"
    return _message_in(said.get("error") or said.get("message")) or str(said or "")


def _retry_after(error: ModelHTTPError) -> float | None:
    """The standard allows whole seconds or a date, and providers send fractions too."""
    seconds = (error.headers or {}).get("retry-after", "")
    return float(seconds) if re.fullmatch(r"\d{1,9}\.\d+", seconds) else error.retry_after


def _breakdown(error: BaseException, endpoint: Endpoint) -> Reply:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, httpx2.TransportError):
        cause = cause.__cause__
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return _failure(
            "network", f"cannot connect to {endpoint.provider} at {endpoint.base_url}: {cause}", _REFUSED
        )
    if cause is not None:
        return _failure("network", f"the connection to {endpoint.provider} broke: {cause}")
    return _failure("server", f"{endpoint.provider} sent a reply that cannot be read: {error}")


def _failure(kind: FaultKind, message: str, usage: Usage = _PERHAPS_BILLED) -> Reply:
    return Reply(fault=ProviderFault(kind=kind, message=tidy_message(message)), usage=usage)
