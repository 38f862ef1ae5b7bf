"""The gateway's table in tiltyard.toml."""

from typing import Annotated

from pydantic import Field

from tiltyard.records.base import Record

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"


class GatewayModel(Record):
    """Each side is a configured worker's name, or `api:PROVIDER:MODEL`."""

    champion: str
    challenger: str | None = None


class GatewaySettings(Record):
    token_env: str = "TILTYARD_GATEWAY_TOKEN"
    """The variable that holds the token which callers must present."""
    max_body_bytes: int = Field(default=10 << 20, ge=1)
    timeout: float = Field(default=600, gt=0, allow_inf_nan=False)
    """Seconds for which an upstream may stay silent."""
    models: dict[Annotated[str, Field(pattern=NAME_PATTERN)], GatewayModel] = Field(default_factory=dict)
    """By the name that callers ask for, which is also the rollout's."""
