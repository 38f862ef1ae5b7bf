"""Recording what became of a request after its reply was sent."""

from collections.abc import Mapping

from tiltyard.errors import UsageError
from tiltyard.ledger.store import Ledger
from tiltyard.release.rollout.entries import Reported, traffic_stream
from tiltyard.release.rollout.state import find_standing
from tiltyard.release.rollout.traffic import RequestHistory, enforce
from tiltyard.release.terms import OutcomeName


def report(
    ledger: Ledger,
    name: str,
    history: RequestHistory,
    *,
    shadow: bool,
    accepted: bool | None,
    checks: Mapping[str, OutcomeName],
) -> Reported:
    """The first word on a request stands, so a retry counts once. Only a failed check overrules it."""
    seen = next(each for each in history.observations if each.shadow == shadow)
    if unknown := sorted(checks.keys() - seen.checks.keys()) if seen.checks else []:
        fix = f"Report one of {', '.join(seen.checks)}."
        raise UsageError("bad_check", f"{unknown[0]} is no blocking check of this request.", fix)
    known = dict(seen.checks)
    for earlier in history.reports:
        if earlier.request.shadow == shadow:
            known |= earlier.checks
            accepted = accepted if earlier.accepted is None else None
    news = {
        check: outcome
        for check, outcome in checks.items()
        if known.get(check, outcome) != outcome and (known[check] == "invalid" or outcome == "fail")
    }
    entry = Reported(request=seen.model_copy(update={"checks": known}), accepted=accepted, checks=news)
    if news or accepted is not None:
        ledger.append(history.stream, entry)
        if seen.stage:
            plan = find_standing(ledger, name).plan
            if traffic_stream(name, plan) == history.stream:
                enforce(ledger, plan)
    return entry
