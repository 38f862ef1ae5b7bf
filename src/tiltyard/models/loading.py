"""From a spec to a model. No client library is imported until the first call."""

from tiltyard.errors import UsageError
from tiltyard.models.chat import Model
from tiltyard.models.endpoints import find_endpoint
from tiltyard.models.local import LocalModel
from tiltyard.models.remote import RemoteModel
from tiltyard.records.providers import ModelSettings


def load_model(spec: str, settings: ModelSettings) -> Model:
    """`api:PROVIDER:MODEL`, where MODEL may hold colons, or `local:HF_NAME`."""
    scheme, _, target = spec.partition(":")
    provider, _, name = target.partition(":")
    if scheme == "local" and target:
        return LocalModel(target)
    if scheme == "api" and provider and name:
        return RemoteModel(find_endpoint(provider, settings), name, settings)
    raise UsageError(
        "bad_model",
        f"{spec!r} does not name a model.",
        "Write api:PROVIDER:MODEL, such as api:openai:gpt-5-mini, or local:HF_NAME.",
    )
