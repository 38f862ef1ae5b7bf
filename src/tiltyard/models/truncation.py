"""Noticing a server that drops what does not fit its context, and answers the rest as if nothing were amiss.

The only sign is its count of prompt tokens, which it takes after the cut.
"""

import re

from tiltyard.models.chat import Request
from tiltyard.records.usage import Usage
from tiltyard.records.workers import ProviderFault

# Tokenizers split text at least this finely before they look anything up, so there are no fewer tokens.
_PIECE = re.compile(r"[^\r\n\w]?[^\W\d]+|\d{1,3}|[^\s\w]+| {2,}")
_MARGIN = 0.9
# Half of the smallest context in use. A lower count is not a cut, but a server that does not count properly.
_SHORTEST_CUT = 1024


def cut_prompt(request: Request, usage: Usage, provider: str) -> ProviderFault | None:
    read = usage.tokens - usage.output_tokens
    if read < _SHORTEST_CUT or read >= _MARGIN * (sent := _least_tokens(request)):
        return None
    fix = (
        "Restart it with OLLAMA_CONTEXT_LENGTH=64000"
        if provider == "ollama"
        else "Give it a longer context (OLLAMA_CONTEXT_LENGTH, for Ollama)"
    )
    message = (
        f"{provider} cut the prompt short: it read {read:,} tokens of at least {sent:,}. {fix}. "
        f"If it only miscounts, set check_prompt_length = false under [providers.{provider}]"
    )
    return ProviderFault(kind="request", message=message)


def _least_tokens(request: Request) -> int:
    texts = [
        request.system,
        *(message.text for message in request.messages),
        *(tool.description for tool in request.tools),
    ]
    return sum(len(_PIECE.findall(text)) for text in texts)
