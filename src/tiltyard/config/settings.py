"""The tables of tiltyard.toml."""

from typing import Any

from pydantic import Field, field_validator

from tiltyard.records.base import Record
from tiltyard.records.contract import Rules, SandboxSettings
from tiltyard.records.providers import ModelSettings, Price, Provider
from tiltyard.records.workers import WorkerSpec


class RunSettings(Record):
    budget: float | None = Field(default=None, ge=0)
    """Dollars for one run."""
    timeout: float = Field(default=1800, gt=0)
    """Seconds for one attempt."""
    concurrency: int = Field(default=4, ge=1)


class RefereeSettings(Rules):
    hidden_files: str | None = None
    """A folder outside the repository, laid over each candidate for the hidden gates."""

    @field_validator("gates", "setup", mode="before")
    @classmethod
    def _accept_one_command(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


class JudgeSettings(Record):
    spec: str | None = None
    rubric: str | None = None
    """A file, relative to tiltyard.toml."""
    selector: str = "adaptive"
    max_calls: int | None = Field(default=None, ge=1)
    """For one decision: ranking, approval and panel together."""
    concurrency: int = Field(default=1, ge=1, le=64)


class Settings(Record):
    workers: dict[str, WorkerSpec] = Field(default_factory=dict)
    referee: RefereeSettings = Field(default_factory=RefereeSettings)
    run: RunSettings = Field(default_factory=RunSettings)
    judge: JudgeSettings = Field(default_factory=JudgeSettings)
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)
    providers: dict[str, Provider] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)

    @field_validator("workers", mode="before")
    @classmethod
    def _name_workers_by_their_keys(cls, workers: Any) -> Any:
        if not isinstance(workers, dict):
            return workers
        tables = {
            name: {"spec": value} if isinstance(value, str) else value for name, value in workers.items()
        }
        return {
            name: {**table, "name": name} if isinstance(table, dict) else table
            for name, table in tables.items()
        }

    @property
    def models(self) -> ModelSettings:
        return ModelSettings(providers=self.providers, prices=self.prices)

    def harmless_part(self) -> "Settings":
        """What may apply from a file that nobody has reviewed: it can only restrict."""
        referee = RefereeSettings(protect=self.referee.protect, guard=self.referee.guard)
        return Settings(referee=referee, run=self.run)
