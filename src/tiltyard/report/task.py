"""One task: the decision, and all that it rests on."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tiltyard.judging.record import NO_WINNER
from tiltyard.ledger.run_index import RunRow, find_run
from tiltyard.ledger.spending import interrupted_calls
from tiltyard.ledger.store import Ledger
from tiltyard.records.evidence import Attempt, Status
from tiltyard.records.judging import JudgeApproval, Ranked
from tiltyard.records.proof import Panel
from tiltyard.records.runs import Applied, Decision, RunReopened
from tiltyard.records.words import duration, headline, listed
from tiltyard.referee.proof import WAYS_UP, explain
from tiltyard.render import description as d
from tiltyard.report.attempts import (
    ReadArtifact,
    folded_attempts,
    folded_gate,
    lenient_reader,
    live_attempts,
    proof_steps,
    timeline,
    what_became_of_the_tests,
)
from tiltyard.report.ranking import folded_comparisons, standings_of
from tiltyard.report.runs import cancel_form, feedback_form, reason_for, resume_command, under_heading
from tiltyard.runs.activity import activity_of
from tiltyard.runs.entries import PersonReply, ProposedTests, PullRequest, RouteEnded, Wave
from tiltyard.runs.next_step import allowing_command, next_command
from tiltyard.runs.standing import RunStanding, standing_of
from tiltyard.runs.state import Run

_CAMP_LINES = 30
_CONSEQUENCES: dict[Status, str] = {
    "passed": "It may be admitted.",
    "failed": "Vetoed.",
    "disqualified": "Vetoed, whatever the gates say.",
    "needs_review": "Not admitted unless a person allows its edits to tests.",
    "asked": "It waits for an answer.",
    "invalid": "Nothing follows about the worker.",
}


def describe_task(ledger: Ledger, run: Run) -> d.Description:
    row, task, ruling = find_run(ledger, run.run_id), run.plan.task, run.ruling
    standing = standing_of(ledger, row, run.events)
    status, read = standing.status, lenient_reader(ledger)
    is_live, is_alone = status in ("running", "queued"), len(run.attempts) == 1
    whole_task = d.Folded(d.strong("The whole task"), [d.Verbatim(task, is_prose=True)], anchor="task")
    settled = run.spend.model_copy(update={"interrupted": 0})  # A live run's unfinished calls are in flight.
    spent = f"Spent on finished calls: {settled}" if is_live else f"Spent: {run.spend}"
    attempts: d.Blocks = [
        timeline(ledger, run, is_running=is_live),
        d.soft(activity_of(ledger, run.run_id).step) if is_live else None,
        d.PageOnly(lambda: live_attempts(ledger, run) if is_live else ()),
        *(d.soft(f"{each.attempt_id} {each.worker}: not finished") for each in run.pending if ruling),
    ]
    blocks: d.Blocks = [
        d.PageOnly(lambda: [whole_task] if task.strip() != headline(task) else []),
        None if run.is_check else _route(run),
        d.Section("Attempts", attempts, spent, "attempts"),
        *(
            what_became_of_the_tests(each, read, with_log=is_alone)
            for each in run.round
            if each.was_made_elsewhere
        ),
        d.PageOnly(lambda: [_claims(run, standing)]),
        _at_issue(run, "choice", partial(_panel, run, read)),
        _at_issue(run, "tests", partial(_proposed_tests, run)),
        d.Section("The judge's evidence", list(_judging(run)), "It orders only what passed.", "judge"),
        d.PageOnly(partial(_in_full, run, row, status, read)),
        d.Banner(
            status,
            reason_for(status, ruling.reason if ruling else ""),
            list(_decision(ledger, run, standing, ruling)) if ruling else [cancel_form(run)],
            ruling.warnings if ruling else (),
        ),
        None if run.is_check else d.instead(d.soft(f"Spent: {run.spend}")),
    ]
    following = next_command(run) if ruling else resume_command(run.run_id, status, "") or ""
    return under_heading(row, standing, d.Description(task, blocks, next_command=following))


def _route(run: Run) -> d.Section:
    steps = [(", ".join(start.worker for start in wave.starts), wave.reason) for wave in run.entries(Wave)]
    if ended := run.latest(RouteEnded, since=PersonReply):
        steps.append(("Then it stopped", ended.reason))
    blocks: d.Blocks = [(d.strong(f"{who}:"), " ", d.prose(why)) for who, why in steps]
    blocks += [d.extra((d.tag(reply.kind), " ", reply.text)) for reply in run.entries(PersonReply)]
    return d.Section("Why this route", blocks)


def _at_issue(run: Run, needs: str, build: Callable[[], d.Blocks]) -> d.PageOnly:
    """A page always shows it, and the others while a person is asked about it."""
    return d.PageOnly(build, build if run.ruling and run.ruling.needs == needs else tuple)


def _in_full(run: Run, row: RunRow, status: str, read: ReadArtifact) -> d.Blocks:
    contract, baseline = run.plan.contract, run.baseline
    gates: d.Blocks = [folded_gate(each.result, read) for each in baseline.gates]
    on_base: d.Blocks = [*map(d.prose, baseline.notes), *(gates or [d.soft("No gate ran on the base.")])]
    facts = {
        "Owner": row.person,
        "Repository": row.repo,
        "Protected": ", ".join(contract.rules.protect),
        "Allowed": ", ".join(contract.rules.allow),
        "Time limit": duration(contract.timeout),
        "Contract": contract.hash[:16],
        "Interrupted calls": ", ".join(
            dict.fromkeys([] if status in ("queued", "running") else interrupted_calls(run.events))
        ),
    }
    terms: d.Blocks = [
        d.Folded(d.strong("The gates on the unchanged base"), on_base, anchor="base"),
        d.Card(None, [d.Facts(facts)]),
    ]
    return [
        d.Section("Patches and gate logs" if contract.base else "Answers", [*folded_attempts(run, read)]),
        d.Section("Contract", terms, "Frozen before any worker started."),
    ]


# The decision.


def _decision(ledger: Ledger, run: Run, standing: RunStanding, ruling: Decision) -> Iterator[d.Block]:
    is_on_offer = ruling.verdict == "admit" or ruling.needs == "approval"
    shown = standing.taken_attempt_id or run.leading_attempt_id
    if standing.is_applied and shown:
        instead = ", in place of the winner" if run.winner_attempt_id not in (None, shown) else ""
        yield d.strong(f"The patch of {_named(run, shown)} was applied{instead}.")
    if is_on_offer and run.plan.contract.base and shown:
        yield from _proof(run, run.attempt(shown))
    yield d.blocks_instead(partial(_to_be_read, ledger, run, ruling))
    yield from questions_in(run, ruling)
    if offered := run.latest(PullRequest):
        yield f"Pull request: {offered.url}"
    yield d.Items(ruling.subtasks)
    yield feedback_form(run, standing)
    if ruling.verdict in ("ask", "split"):
        yield answer_form(run, ruling)


def answer_form(run: Run, ruling: Decision) -> d.Form:
    return d.Form("answer", {"run_id": run.run_id, "seen": run.as_seen, "needs": ruling.needs})


def questions_in(run: Run, ruling: Decision) -> d.Blocks:
    """One about outdated tests holds their diff."""
    if ruling.question and ruling.outdated:
        return [d.Verbatim(ruling.question)]
    if ruling.needs == "answer" and len(ruling.about) > 1:
        asked = [
            (f"{_named(run, name)}: ", d.strong(d.prose(run.attempt(name).question))) for name in ruling.about
        ]
        return [*asked, d.soft("Your answer goes to each of them.")]
    if ruling.needs == "review":
        allowing = allowing_command(run, run.attempt(ruling.about[0]))
        ways = f"If so, run `{allowing}`. If not, `tiltyard answer {run.run_id} no` rejects the work."
        return [d.strong(d.prose(ruling.question)), d.soft(d.prose(ways))]
    return [d.strong(d.prose(ruling.question))]


def _proof(run: Run, attempt: Attempt) -> Iterator[d.Block]:
    proof = (run.proof if attempt.attempt_id == run.winner_attempt_id else None) or run.proof_of(attempt)
    level, *more = explain(proof)
    if run.is_check:  # The usual ways to more proof need workers.
        more = [each for each in more if each not in WAYS_UP[proof.level]]
        more += ["A test that fails without the change would prove more."] if proof.level == "none" else []
    yield d.strong(level)
    yield d.blocks_instead(lambda: [proof_steps(proof)])
    yield d.soft(d.joined(more, "\n"))
    if attempt.scratch:
        yield d.prose(
            f"Left out as scratch: {listed(attempt.scratch, 300)}. `apply --with-scratch` takes them too."
        )
    if attempt.maybe_scratch:
        yield d.Caution(f"Kept, though it may be scratch: {listed(attempt.maybe_scratch, 300)}.")


def _to_be_read(ledger: Ledger, run: Run, ruling: Decision) -> Iterator[d.Block]:
    """The part of the leading attempt that the decision is about. A page has all of it, open."""
    if ruling.needs == "review":
        attempt = run.attempt(ruling.about[0])
        for part in re.split(r"(?m)^(?=diff --git )", ledger.text(attempt.output_id)):
            if any(f"/{path}" in part.partition("\n")[0] for path in attempt.findings.guarded_edits):
                yield d.Patch(part)
    if ruling.winner_attempt_id and run.plan.contract.base is None:
        yield d.Section("Answer", [d.Verbatim(ledger.text(run.attempt(ruling.winner_attempt_id).output_id))])
    if ruling.needs == "approval" and not run.is_check:
        yield d.soft(d.prose(f"Read it with `tiltyard diff {run.run_id} --attempt {ruling.about[0]}`."))


# What was weighed.


def _named(run: Run, attempt_id: str) -> str:
    return f"{run.attempt(attempt_id).worker} ({attempt_id})"


def _judging(run: Run) -> Iterator[d.Block]:
    if ranked := run.latest(Ranked, since=RunReopened):
        ranking, labels = ranked.ranking, [_named(run, name) for name in ranked.attempt_ids]
        criteria = [criterion.name for criterion in ranking.rubric.criteria]
        yield from standings_of(ranking, labels)
        yield d.PageOnly(
            lambda: [
                d.soft(d.prose(f"Judge `{ranking.judge}`, rubric `{ranked.rubric_version}`.")),
                *map(d.warning, ranking.warnings),
                folded_comparisons(ranking.comparisons, labels, criteria),
            ]
        )
    if approval := run.latest(JudgeApproval, since=RunReopened):
        sides = [_named(run, approval.attempt_id), "the unchanged base"]
        yield d.PageOnly(
            lambda: [
                d.prose(f"Against the base: {approval.reason}. Judge `{approval.judge}`."),
                folded_comparisons(approval.comparisons, sides, ()),
            ]
        )


def _proposed_tests(run: Run) -> d.Blocks:
    if not (proposed := run.latest(ProposedTests)):
        return []
    problem = d.warning(proposed.problem) if proposed.problem else None
    about = f"Written by {proposed.attempt.worker}, ahead of any solution."
    return [
        d.Section("Proposed tests", [problem, d.Patch(proposed.patch) if proposed.patch else None], about)
    ]


def _panel(run: Run, read: ReadArtifact) -> d.Blocks:
    if not (panel := run.latest(Panel)):
        return []
    camps = panel.camps
    rows: dict[str, Sequence[d.Text]] = {
        "attempts": [
            d.joined((d.Link(_named(run, name), f"#{name}") for name in camp.attempt_ids), ", ")
            for camp in camps
        ],
        "reading": [camp.reading for camp in camps],
        "files": [d.joined(camp.files, ", ") for camp in camps],
        "public API": [d.joined(camp.api_changes, "; ") for camp in camps],
        "tests that others fail": [d.joined(camp.tests, ", ") for camp in camps],
        "change": [_changed_lines(read(run.attempt(camp.attempt_ids[0]).output_id)) for camp in camps],
    }
    grid = d.Grid(
        ["", *(f"camp {number}" for number in range(1, len(camps) + 1))],
        [(d.soft(title), *cells) for title, cells in rows.items() if any(cells)],
    )
    about = "Patches in one camp are compatible with one another."
    return [
        d.Section(
            "The panel's camps", [grid, d.PageOnly(partial(_cross_failures, panel, read))], about, "panel"
        )
    ]


def _changed_lines(patch: str) -> d.Text:
    lines = [
        line
        for line in patch.splitlines()
        if line[:1] in "+-" and line[1:].strip() and line[:3] not in ("+++", "---")
    ]
    if len(lines) > _CAMP_LINES:
        lines[_CAMP_LINES:] = [f"({len(lines) - _CAMP_LINES} more lines)"]
    return d.Verbatim("\n".join(lines)) if lines else None


def _cross_failures(panel: Panel, read: ReadArtifact) -> Iterator[d.Folded]:
    for pairing in panel.pairings:
        for name, test in pairing.failures.items():
            other = pairing.b if name == pairing.a else pairing.a
            summary = (d.Mark("fail"), f" The tests of {other} on the code of {name}: ", d.prose(test.reason))
            yield d.Folded(summary, [d.Verbatim(read(test.log_id))])


# What is proved: each claim, the proof that it needs, the evidence, and what follows.


class _Claim(NamedTuple):
    claim: str
    required: str
    status: str
    evidence: str
    follows: str
    anchor: str = ""
    """The part of the page that holds the evidence in full."""


def _claims(run: Run, standing: RunStanding) -> d.Section:
    claims = [
        *_of_gates(run),
        *(_of_attempt(run, each, standing) for each in run.attempts),
        *_of_judge(run),
        *_of_person(run, standing),
    ]
    rows = [
        (
            claim,
            d.soft(required),
            d.Link(d.Mark(status), f"#{anchor}") if anchor else d.Mark(status),
            d.prose(evidence),
            follows,
        )
        for claim, required, status, evidence, follows, anchor in claims
    ]
    grid = d.Grid(("claim", "required proof", "status", "current evidence", "what follows"), rows)
    return d.Section("What is proved", [grid], "Only evidence that the referee gathered counts.")


def _of_gates(run: Run) -> Iterator[_Claim]:
    baseline = run.baseline
    claim, required = "The gates can tell done from not done", "A gate or an approved test fails on the base."
    failing = [gate.result for gate in baseline.gates if gate.shows_need]
    if problem := baseline.cannot_run or baseline.invalid:
        yield _Claim(claim, required, "invalid", problem, "No attempt can be judged.", "base")
    elif run.weak_gate:
        follows = f"A patch needs other proof: at least {run.plan.contract.required}."
        yield _Claim(claim, required, "open", "No test fails reliably on the base", follows, "base")
    elif failing:
        evidence = f"On the base, `{failing[0].command}` {failing[0].reason}"
        yield _Claim(claim, required, "pass", evidence, "Passing verifies a patch.", "base")


def _of_attempt(run: Run, attempt: Attempt, standing: RunStanding) -> _Claim:
    contract = run.plan.contract
    required = "Every gate passes" if contract.rules.gates else "It finishes with a result"
    if contract.base and contract.rules.gates:
        required += " on the base's tests"
    if contract.rules.protect:
        required += ", and no protected path changes"
    follows = _CONSEQUENCES[attempt.status]
    is_at_issue = run.ruling is not None and attempt.attempt_id in run.ruling.about
    if standing.is_applied and attempt.attempt_id == standing.taken_attempt_id:
        follows = "Applied."
    elif attempt.attempt_id == run.winner_attempt_id:
        follows = "Admitted, but another was applied." if standing.is_applied else "Admitted."
    elif attempt.status == "asked" and not is_at_issue and (run.ruling or attempt not in run.round):
        follows = "Its question is no longer open."
    elif attempt.status == "passed" and run.winner:
        follows = f"{run.winner} ({run.winner_attempt_id}) was chosen instead."
    elif attempt.status == "passed" and run.is_unproven(attempt):
        follows = f"Its proof, {run.proof_of(attempt).level}, is too little."
    claim = f"{attempt.worker} did the task"
    return _Claim(claim, f"{required}.", attempt.status, attempt.reason, follows, attempt.attempt_id)


def _of_judge(run: Run) -> Iterator[_Claim]:
    if ranked := run.latest(Ranked, since=RunReopened):
        claim, required = (
            "One of those that passed is best",
            "A blind judge prefers it, beyond position bias.",
        )
        if ranked.order:
            evidence = f"{run.attempt(ranked.order[0]).worker} leads after {ranked.ranking.calls} calls"
            yield _Claim(claim, required, "pass", evidence, "It goes first.", "judge")
        else:
            why = NO_WINNER[ranked.ranking.withheld or "position_bias"]
            yield _Claim(claim, required, "open", why, "The judge's order does not count.", "judge")
    if approval := run.latest(JudgeApproval, since=RunReopened):
        claim = f"{run.attempt(approval.attempt_id).worker} improves on the base"
        status, follows = ("pass", "It may be admitted.") if approval.approved else ("open", "Not approved.")
        yield _Claim(claim, "The judge prefers it to no change.", status, approval.reason, follows, "judge")


def _of_person(run: Run, standing: RunStanding) -> Iterator[_Claim]:
    claim, required = "The result is what was wanted", "A person accepts or applies it."
    if standing.review:
        said = [each for each in run.feedback_on(standing.taken_attempt_id or "") if each.review]
        evidence = f"Reviewed by {said[-1].person or 'a person'}"
        yield _Claim(claim, required, standing.review, evidence, "The router has learnt from it.")
    elif applied := run.latest(Applied, since=RunReopened):
        yield _Claim(
            claim, required, "applied", f"Applied by {applied.person}", "That is a hint that it was right."
        )
    elif run.decision == "admit":
        yield _Claim(claim, required, "open", "Nobody has reviewed it yet", "It waits in the inbox.")
