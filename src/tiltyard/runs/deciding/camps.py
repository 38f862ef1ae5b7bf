"""Camps of compatible patches: forming them, putting the choice to a person, and reading the answer."""

import re
from collections.abc import Sequence

from tiltyard.errors import UsageError
from tiltyard.records.evidence import Attempt
from tiltyard.records.panels import Camp, Pairing, Panel
from tiltyard.records.runs import Decision
from tiltyard.records.words import listed
from tiltyard.runs.state import Run


def form_camps(ranked: Sequence[Attempt], pairings: Sequence[Pairing]) -> tuple[Camp, ...]:
    """Each attempt, best first, joins the first camp in which it is at odds with nobody."""
    output_of = {attempt.attempt_id: attempt.output_id for attempt in ranked}
    disputes = [pairing for pairing in pairings if pairing.incompatible]
    at_odds = {frozenset((output_of[each.a], output_of[each.b])) for each in disputes}
    groups: list[list[Attempt]] = []
    for attempt in ranked:
        for group in groups:
            if not any(frozenset((attempt.output_id, other.output_id)) in at_odds for other in group):
                group.append(attempt)
                break
        else:
            groups.append([attempt])
    return tuple(_camp(group, disputes) for group in groups)


def _camp(group: Sequence[Attempt], disputes: Sequence[Pairing]) -> Camp:
    leader = group[0]
    tests: list[str] = []
    readings = []
    for pairing in disputes:
        if leader.attempt_id not in (pairing.a, pairing.b):
            continue
        is_a = pairing.a == leader.attempt_id
        if failure := pairing.failures.get(pairing.b if is_a else pairing.a):
            tests += failure.failing
        if pairing.reading:
            readings.append(pairing.reading.first if is_a else pairing.reading.second)
    return Camp(
        attempt_ids=tuple(attempt.attempt_id for attempt in group),
        files=tuple(file.path for file in leader.findings.files),
        api_changes=leader.findings.api_changes,
        tests=tuple(dict.fromkeys(tests)),
        reading=next(iter(readings), ""),
    )


def put_to_person(run: Run, panel: Panel) -> Decision:
    disputes = [pairing for pairing in panel.pairings if pairing.incompatible]
    is_split = all(pairing.separable for pairing in disputes)
    options = (
        f"  {number}. {', '.join(run.attempt(name).worker for name in camp.attempt_ids)}: {_stance(camp)}"
        for number, camp in enumerate(panel.camps, 1)
    )
    asked = next((each.reading.question for each in disputes if each.reading and each.reading.question), None)
    opening = "Run the narrower tasks, or take just one part." if is_split else asked or "Which did you mean?"
    parts = (f"{run.plan.task}\nDo only this part: {_stance(camp)}" for camp in panel.camps)
    return Decision(
        verdict="split" if is_split else "ask",
        needs="choice",
        reason=(
            "The patches that passed do separate parts of the task, and none does it all."
            if is_split
            else f"The patches that passed are incompatible: {_grounds(disputes[0])}."
        ),
        question="\n".join((opening, *options)),
        about=tuple(camp.attempt_ids[0] for camp in panel.camps),
        subtasks=tuple(parts) if is_split else (),
    )


def chosen_attempt(run: Run, text: str, named: str | None) -> Attempt | None:
    """The attempt that an answer picks: by its camp's number, its id or its worker. Else None."""
    panel = run.entries(Panel)[-1]
    word = re.sub(r"^(camp|option)\s+|[.!]$", "", text.strip(), flags=re.IGNORECASE)
    if named and word.lower() in ("y", "yes"):
        return run.attempt(named)
    members = [run.attempt(name) for camp in panel.camps for name in camp.attempt_ids]
    choices = {attempt.worker: attempt for attempt in reversed(members)}
    choices |= {attempt.attempt_id: attempt for attempt in members}
    choices |= {str(number): run.attempt(camp.attempt_ids[0]) for number, camp in enumerate(panel.camps, 1)}
    if word not in choices and (word.isdigit() or word.lower() in ("y", "yes")):
        fix = f"Answer with a number from 1 to {len(panel.camps)}, or say in words what you want."
        raise UsageError("no_such_camp", f"{word!r} names none of the camps.", fix)
    return choices.get(word)


def _stance(camp: Camp) -> str:
    facts = [camp.reading, camp.tests and f"requires {listed(camp.tests)}", listed(camp.api_changes)]
    return "; ".join([*(fact for fact in facts if fact), f"changes {listed(camp.files)}"])


def _grounds(dispute: Pairing) -> str:
    if len(dispute.failures) == 2:
        return f"{dispute.a} and {dispute.b} each fail the other's new tests"
    if dispute.api_conflicts:
        return f"{dispute.a} and {dispute.b} differ in what they break of {listed(dispute.api_conflicts)}"
    return f"the judge finds that {dispute.a} and {dispute.b} read the task differently"
