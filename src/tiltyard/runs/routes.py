"""Who goes next on a run."""

import itertools

from tiltyard.runs.entries import Reply, Wave
from tiltyard.runs.prompts import compose_prompt
from tiltyard.runs.session import Order, Session


def start_next_wave(session: Session) -> bool:
    """False when no further attempt is called for."""
    run, plan = session.run, session.run.plan
    names = [worker.name for worker in plan.workers]
    if any(attempt.status in ("passed", "asked") for attempt in run.round) or session.journal.refusal():
        return False
    if plan.tournament:
        if run.entries(Wave, since=Reply):
            return False
        chosen = list(itertools.islice(itertools.cycle(names), plan.attempts or len(names)))
        reason = "A tournament, as asked."
    else:
        tried = {attempt.worker for attempt in run.round}
        chosen = [name for name in names if name not in tried][:1]
        reason = "The next worker in turn."
    if chosen:
        prompt = compose_prompt(run, session.ledger)
        session.start_wave([Order(name, prompt, run.builds_on) for name in chosen], reason)
    return bool(chosen)
