"""What the ledger tells the router. Any loop that has outcomes can teach it these."""

from typing import ClassVar, Literal

from tiltyard.records.base import Entry, Record

Topic = Literal["outcome", "preference", "question", "overturn", "charge", "outage", "conflict"]


class Lesson(Record):
    key: str
    """Unique in its stream, so that nothing is taught twice."""
    topic: Topic
    kind: str
    task_id: str = ""
    worker: str = ""
    version: str | None = None
    list_price: float | None = None
    accepted: bool = False
    cost_usd: float | None = None
    seconds: float | None = None
    """How long an attempt took, or how long an outage is expected to last."""
    ranking: tuple[str, ...] = ()
    """Workers as a judge ordered their attempts, best first."""
    paths: tuple[str, ...] = ()
    """Where a conflict was, as `REPO//PATH`."""


class Taught(Entry):
    entry_type: ClassVar[str] = "routing.taught"

    lessons: tuple[Lesson, ...]


class Relabelled(Entry):
    """A person corrected the kind of a run. All its lessons count for the new kind."""

    entry_type: ClassVar[str] = "run.relabelled"

    kind: str
