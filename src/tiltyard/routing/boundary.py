"""When a task lies at the boundary of what is known, and so earns a tournament. Pure."""

from collections.abc import Iterator, Sequence

from tiltyard.records.evidence import Attempt
from tiltyard.routing.experience import CONFLICT_SECONDS, RECENT, Experience
from tiltyard.routing.profile import Profile
from tiltyard.routing.router import Router

_OVERTURNS_THAT_COUNT = 2


def place(repo: str, path: str) -> str:
    """One ledger can serve many repositories."""
    return f"{repo}//{path}"


def opening_reasons(
    profile: Profile, router: Router, experience: Experience, *, repo: str, weak_gate: bool, now: float
) -> Iterator[str]:
    kind = profile.kind
    if router.tasks_seen(kind) == 0:
        yield f"{kind} is a new kind"
    for path in profile.paths:
        if experience.conflicts.get(place(repo, path), 0) > now - CONFLICT_SECONDS:
            yield f"{path} has a history of conflicts"
    if profile.risk == "high":
        yield "the risk is high"
    if profile.is_public:
        yield "it concerns the public surface"
    if weak_gate and not router.is_routine(kind):
        yield f"the gate is weak, and {kind} has no track record yet"
    if is_unclear(profile, weak_gate):
        yield "its intent is unclear, and no failing test pins it down"
    if sum(experience.recently_overturned.get(kind, [])) >= _OVERTURNS_THAT_COUNT:
        yield f"telemetry disagrees: people overturned several of the last {RECENT} passes of {kind} tasks"


def is_unclear(profile: Profile, weak_gate: bool) -> bool:
    return profile.is_vague and weak_gate


def fail_differently(attempts: Sequence[Attempt]) -> bool:
    """Equal failures mark a hard task. Different ones mark a task that workers read differently."""
    tested = [attempt for attempt in attempts if attempt.status == "failed" and attempt.findings.gates]
    return len({attempt.reason for attempt in tested}) > 1


def breaking_changes(attempt: Attempt) -> list[str]:
    """A new Python name breaks no caller, so an ordinary feature stays routine."""
    return [line for line in attempt.findings.api_changes if not (line.startswith("added") and ": " in line)]
