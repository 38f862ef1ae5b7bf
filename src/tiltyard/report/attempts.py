"""A run's attempts: all of them on one time axis, and the evidence about each."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tiltyard.errors import TiltyardError
from tiltyard.ledger.store import Ledger
from tiltyard.models.families import stand_ins
from tiltyard.records.evidence import Attempt, GateResult
from tiltyard.records.proof import Proof
from tiltyard.records.runs import CallStarted
from tiltyard.records.usage import Usage, dollars
from tiltyard.records.words import counted, duration, listed, shortened, without_colour
from tiltyard.render import description as d
from tiltyard.report.measurement import measured
from tiltyard.report.runs import cancel_form
from tiltyard.runs.activity import AttemptActivity, output_so_far, unfinished_attempts
from tiltyard.runs.state import Run

ReadArtifact = Callable[[str | None], str]
_FINDING_CHARACTERS, _TESTS_CHARACTERS, _LINE_CHARACTERS = 400, 300, 200


def lenient_reader(ledger: Ledger) -> ReadArtifact:
    """A damaged artifact is reported in its place, so that a page still shows the rest of the evidence."""

    def read(artifact_id: str | None) -> str:
        try:
            return ledger.text(artifact_id)
        except TiltyardError as error:
            return f"[{error}]"

    return read


def cost_of(usage: Usage) -> str:
    return dollars(usage.cost_usd) + (" notional" if usage.notional else "")


def proof_steps(proof: Proof) -> d.Checklist:
    """Every sort of evidence is shown through this, so a new one needs nothing here."""
    # A step that found no evidence is no fault, which "invalid" would suggest.
    return d.Checklist(
        [
            (
                "none" if step.check == "invalid" else step.check,
                (d.strong(f"{step.name}:"), " ", d.prose(shortened(step.finding, _FINDING_CHARACTERS))),
            )
            for step in proof.steps
        ]
    )


# All of them.


@dataclass(frozen=True)
class _Lane:
    attempt_id: str
    worker: str
    status: str
    start: float
    seconds: float
    attempt: Attempt | None = None
    activity: AttemptActivity | None = None


def timeline(ledger: Ledger, run: Run, *, is_running: bool) -> d.Grid:
    """The unfinished attempts are on it too, until the run is decided."""
    lanes = [
        _Lane(each.attempt_id, each.worker, each.status, each.started_at, each.seconds, each)
        for each in run.attempts
    ]
    if run.ruling is None:
        lanes += _unfinished(ledger, run, is_running)
    start = min((lane.start for lane in lanes), default=0.0)
    whole = max([1e-3, *(lane.start + lane.seconds - start for lane in lanes)])
    rows = []
    for lane in lanes:
        mark, is_winner = d.Mark(lane.status), lane.attempt_id == (run.winner and run.reviewed_attempt_id)
        row = (
            (d.strong(lane.worker) if is_winner else lane.worker, " ", d.soft(lane.attempt_id)),
            d.Link(mark, f"#{lane.attempt_id}") if lane.attempt else mark,
            d.Bar((lane.start - start) / whole, lane.seconds / whole, mark.tone, lane.status == "running"),
            ("at least " if lane.status == "interrupted" else "") + duration(lane.seconds),
        )
        rows.append((*row, *(_outcome(run, lane.attempt) if lane.attempt else _so_far(lane.activity))))
    headers = (
        "worker",
        "status",
        f"timeline, {duration(whole)} in all",
        "time",
        "cost",
        "change",
        "evidence" if run.ruling else "now",
    )
    return d.Grid(headers, rows)


def _unfinished(ledger: Ledger, run: Run, is_running: bool) -> Iterator[_Lane]:
    """The clock of an interrupted run stops at the last thing that it recorded."""
    now, begun = (time.time(), "running") if is_running else (run.events[-1].at, "interrupted")
    calls = (event for event in reversed(run.events) if event.holds(CallStarted))
    began = {event.key.partition("/")[0]: event.at for event in calls}
    for each in unfinished_attempts(ledger, run):
        at = (each.started_at if is_running else None) or began.get(each.attempt_id)
        lane = partial(_Lane, each.attempt_id, each.worker)
        yield (
            lane(begun, at, now - at, activity=each)
            if at
            else lane("queued" if is_running else begun, now, 0)
        )


def _so_far(activity: AttemptActivity | None) -> list[d.Text]:
    if activity is None:
        return [None] * 3
    return [f"{dollars(usd)} so far" if (usd := activity.spend.known_usd) else None, None, activity.step]


def live_attempts(ledger: Ledger, run: Run) -> Iterator[d.Block]:
    """The output of each that has not ended, and a way to stop it."""
    for start in run.pending:
        name = start.attempt_id
        output = d.Verbatim(_last_lines(output_so_far(ledger, run.run_id, name), 20))
        summary = d.joined([d.strong(start.worker), d.soft(f"{name}, its latest output")])
        yield d.Folded(summary, [output, cancel_form(run, name)], anchor=f"live-{name}", is_open=True)


def _last_lines(log: str, count: int) -> str:
    lines = without_colour(log).rstrip().split("\n")[-count:]
    return "\n".join(shortened(line, _LINE_CHARACTERS) for line in lines)


def _outcome(run: Run, attempt: Attempt) -> list[d.Text]:
    findings, files = attempt.findings, attempt.findings.files
    added, removed = sum(file.lines_added for file in files), sum(file.lines_removed for file in files)
    has_proof = attempt.status == "passed" and run.plan.contract.base
    notes = {
        "proof": [run.proof_of(attempt).level] if has_proof else [],
        "proved by": findings.proving_tests,
        "flaky": [test for gate in findings.gates if gate.tests for test in gate.tests.flaky],
        "answered by": stand_ins(attempt.worker_spec, attempt.answered_by),
        "scratch": attempt.scratch,
        "follow-up": attempt.follow_ups,
    }
    evidence = (attempt.reason, *(d.below(f"{name}: {listed(each)}") for name, each in notes.items() if each))
    cost = None if run.is_check else cost_of(attempt.usage)
    return [cost, f"+{added} -{removed}" if files else None, d.instead(evidence)]


# One of them.


def describe_attempt(ledger: Ledger, run: Run, attempt: Attempt) -> d.Description:
    return d.Description(
        attempt.status,
        [d.prose(attempt.reason), *_evidence(run, attempt, ledger.text)],
        label=f"{attempt.attempt_id} {attempt.worker}",
        next_command=f"tiltyard diff {run.run_id} --attempt {attempt.attempt_id}",
    )


def describe_unfinished(ledger: Ledger, run: Run, activity: AttemptActivity, state: str) -> d.Description:
    cost, _, step = _so_far(activity)
    took = duration(activity.seconds) if activity.seconds and state == "running" else None
    output = d.Verbatim(output_so_far(ledger, run.run_id, activity.attempt_id))
    return d.Description(
        state,
        [d.Facts({"Step": step, "Time": took, "Cost": cost}), d.Section("Output so far", [output])],
        label=f"{activity.attempt_id} {activity.worker}",
        next_command=f"tiltyard {'resume' if state == 'interrupted' else 'watch'} {run.run_id}",
    )


def describe_pair(run: Run, old: Attempt, new: Attempt, difference: str) -> d.Description:
    def facts(attempt: Attempt) -> dict[str, d.Text]:
        cost, change, _ = _outcome(run, attempt)
        return {
            "status": d.Mark(attempt.status),
            "why": d.prose(attempt.reason),
            "proof": run.proof_of(attempt).level if attempt.status == "passed" else None,
            "files": listed([file.path for file in attempt.findings.files]),
            "change": change,
            "time": duration(attempt.seconds),
            "cost": cost,
        }

    names, left, right = [f"{each.attempt_id} {each.worker}" for each in (old, new)], facts(old), facts(new)
    rows = [(d.soft(name), left[name], right[name]) for name in left if left[name] or right[name]]
    between = d.Patch(difference) if difference else "Their results are the same."
    return d.Description(
        "Two attempts", [d.Grid(["", *names], rows), d.Section(f"From {names[0]} to {names[1]}", [between])]
    )


def what_became_of_the_tests(attempt: Attempt, read: ReadArtifact, *, with_log: bool) -> d.Section:
    """Against the base. Hidden gates have no part in it."""
    gates = [gate for gate in attempt.findings.gates if not gate.hidden]
    own = [gate.tests for gate in gates if gate.tests and gate.tests_from == "candidate"]
    on_old = [gate.tests for gate in gates if gate.tests and gate.tests_from == "base"]

    def named(found: Iterable[Sequence[str]]) -> str:
        return listed(list(dict.fromkeys(name for names in found for name in names)), _TESTS_CHARACTERS)

    # A file that only gains tests has none rewritten.
    cut = {
        file.path for file in attempt.findings.files if file.lines_removed or attempt.status == "needs_review"
    }
    rewritten = [path for path in attempt.findings.guarded_edits if path in cut]
    would_fail = [name for each in on_old for name in (*each.broken, *each.still_failing)]
    # A patch that fails is not tried again under the base's tests, so its edits may be what fixed these.
    is_in_doubt = attempt.status == "failed" and any(each.fixed for each in own) and not on_old
    facts = {
        "Fixed": named([name for name in each.fixed if name not in would_fail] for each in own),
        "Perhaps only by its edits to": named([attempt.findings.guarded_edits]) if is_in_doubt else "",
        "Added": named(each.added for each in own),
        "Broken": named(each.broken for each in own),
        "Failing": named(each.still_failing for each in own),
        "Skipped": named(each.newly_skipped for each in own),
        "Deleted": named(each.missing for each in own),
        "Renamed": named(each.retitled for each in own),
        "Flaky": named(each.flaky for each in own),
        "Rewritten": named([rewritten]),
        "Would fail as they were": named([would_fail]),
    }
    total = sum(each.total for each in own)
    failed = next((gate for gate in gates if gate.check != "pass" and gate.tests_from == "candidate"), None)
    blocks: d.Blocks = [
        d.Facts(facts) or (f"All {counted(total, 'test')} do as they did on the base." if total else None),
        d.soft(d.Verbatim(_last_lines(read(failed.log_id), 8))) if failed and with_log else None,
    ]
    return d.Section(f"Tests, with {attempt.worker}", blocks)


def folded_attempts(run: Run, read: ReadArtifact) -> Iterator[d.Folded]:
    for attempt in run.attempts:
        name, reason = attempt.attempt_id, d.soft(d.prose(attempt.reason))
        summary = d.joined([d.strong(attempt.worker), d.soft(name), d.Mark(attempt.status), reason])
        yield d.Folded(
            summary, _evidence(run, attempt, read), anchor=name, is_open=name == run.reviewed_attempt_id
        )


def _evidence(run: Run, attempt: Attempt, read: ReadArtifact) -> d.Blocks:
    findings, is_patch = attempt.findings, run.plan.contract.base is not None
    facts = {
        "Question": attempt.question,
        "Provider's fault": attempt.fault.message if attempt.fault else None,
        "Answered by": ", ".join(stand_ins(attempt.worker_spec, attempt.answered_by)),
        "Protected paths touched": ", ".join(findings.protected_edits),
        "Tests edited": ", ".join(findings.guarded_edits),
        "Left out as scratch": ", ".join(attempt.scratch),
        "Kept, though it may be scratch": ", ".join(attempt.maybe_scratch),
        "Public API": "; ".join(findings.api_changes),
        "Follow-ups": "; ".join(attempt.follow_ups),
    }
    worker = {
        "Worker": attempt.worker_spec,
        "Version": attempt.worker_version,
        "Confinement": attempt.confinement,
        "Cost": cost_of(attempt.usage),
        "Tokens": f"{attempt.usage.tokens:,}" if attempt.usage.tokens else None,
        "Artifact": attempt.output_id,
    }
    log = read(attempt.log_id)
    said: d.Blocks = [
        d.Verbatim(attempt.remarks, is_prose=True) if attempt.remarks.strip() not in log else None,
        d.Verbatim(log),
        _raw_link(attempt.log_id, "Whole log"),
    ]
    return [
        *map(d.warning, attempt.warnings),
        proof_steps(run.proof_of(attempt)),
        d.PageOnly(partial(_output, attempt, read, is_patch)),
        d.Facts(facts),
        *(measured(findings.measurement) if findings.measurement else ()),
        *(folded_gate(result, read) for result in findings.gates),
        d.Folded(("What the worker said ", d.soft("(shown, never scored)")), said),
        d.Folded("Prompt and worker", [d.Verbatim(read(attempt.prompt_id)), d.Facts(worker)]),
        _raw_link(attempt.output_id, "Raw patch" if is_patch else "Raw answer"),
    ]


def _output(attempt: Attempt, read: ReadArtifact, is_patch: bool) -> d.Blocks:
    text = read(attempt.output_id)
    if not is_patch:
        return [d.Verbatim(text, is_prose=True)]
    return [d.Patch(text) if text else d.soft("It changed nothing.")]


def folded_gate(result: GateResult, read: ReadArtifact, room: int = d.Verbatim.room) -> d.Folded:
    how = [
        duration(result.seconds),
        "on the base's tests" if result.tests_from == "base" else None,
        "hidden from workers" if result.hidden else None,
    ]
    summary = d.joined([d.Mark(result.check), d.code(result.command), d.soft(d.joined(how, ", "))])
    tests = {}
    if found := result.tests:
        tests = {
            "Fixed": found.fixed,
            "Added": found.added,
            "Broken": found.broken,
            "Still failing": found.still_failing,
            "Missing": found.missing,
            "Newly skipped": found.newly_skipped,
            "Flaky": found.flaky,
        }
    blocks: d.Blocks = [
        d.Facts({"Outcome": d.prose(result.reason), **{name: listed(each) for name, each in tests.items()}}),
        d.Verbatim(read(result.log_id), room=room),
        _raw_link(result.log_id, "Whole log"),
    ]
    return d.Folded(summary, blocks, is_open=result.check != "pass")


def _raw_link(artifact_id: str | None, label: str) -> d.Links:
    return d.Links([d.Link(label, d.path("artifacts", artifact_id))] if artifact_id else [])
