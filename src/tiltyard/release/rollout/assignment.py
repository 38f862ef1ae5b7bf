"""Who answers a request. It depends on the user's key alone, so every process agrees without talking."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from tiltyard.release.rollout.state import Standing
from tiltyard.release.terms import Side
from tiltyard.tables.cells import cell_text

Cohort = str | Mapping[str, object]
"""What is true of a user: `"beta, region: eu"`, or `{"region": "eu"}`."""

_EVERYONE = {"all", "everyone", "all users"}
_TRAIT = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")


@dataclass(frozen=True)
class Placement:
    side: Side = "champion"
    shadowed: bool = False
    """The other side is called too, and its reply is seen by nobody."""
    compared: bool = False
    user_group: int | None = None


def place(standing: Standing, key: str, cohort: Cohort, request_id: str) -> Placement:
    plan, pace, stage = standing.plan, standing.plan.pace, standing.stage
    if not is_eligible(plan.cohort, cohort):
        return Placement()
    if key and any(fnmatchcase(key, pattern) for pattern in pace.internal_keys):
        # Internal users are unlike the rest, so they are only ever compared with themselves.
        return Placement("challenger", shadowed=stage == "internal", compared=stage == "internal")
    if stage == "shadow":
        return Placement(shadowed=_percentile(request_id) < pace.shadow_percent, compared=True)
    if stage == "canary" and key:
        group = _digest(f"{plan.rollout_id}/group/{key}")[0]
        chosen = _percentile(f"{plan.name}/{plan.evidence_hash}/{key}") < pace.canary_percent
        return Placement("challenger" if chosen else "champion", compared=True, user_group=group)
    if stage == "full":
        return Placement("challenger", shadowed=_percentile(request_id) < pace.control_percent, compared=True)
    return Placement()


def is_eligible(required: str, cohort: Cohort) -> bool:
    """The user must have every trait that the policy's cohort lists."""
    needed = _traits(required)
    if not needed or required.strip().casefold() in _EVERYONE:
        return True
    if isinstance(cohort, str):
        own = _traits(cohort)
    else:
        own = {name.casefold(): _values(cell_text(value)) for name, value in cohort.items()}
    return all(values & own.get(name, frozenset()) for name, values in needed.items())


def user_hash(name: str, key: str) -> str:
    return _digest(f"{name}/user/{key}").hex()[:32] if key else ""


@lru_cache(maxsize=256)
def _traits(text: str) -> dict[str, frozenset[str]]:
    """A bare word is a trait whose value is true."""
    parts = (re.split("[:=]", trait, maxsplit=1) for trait in _TRAIT.findall(text) if trait.strip())
    return {name.strip().casefold(): _values(value[0] if value else "true") for name, *value in parts}


def _values(text: str) -> frozenset[str]:
    values = [text]
    if text.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            values = json.loads(text)
    return frozenset(cell_text(value).casefold() for value in values)


def _percentile(text: str) -> float:
    return 100 * int.from_bytes(_digest(text)[:6]) / 2**48


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
