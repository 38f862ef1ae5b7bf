"""OpenRouter's dialect: reasoning blocks that must go back, cache marks, and what a call cost."""

from typing import Any

from openai.types.chat import ChatCompletion
from pydantic_ai.models.openrouter import OpenRouterModel


class ProxiedOpenRouterModel(OpenRouterModel):
    """Also takes a reply that does not say who hosted the model, as one that came through a proxy may not."""

    def validate_completion(self, response: ChatCompletion) -> Any:
        host = getattr(response, "provider", None) or "unknown"
        return super().validate_completion(response.model_copy(update={"provider": host}))
