"""Measuring how the patches that passed disagree, and sorting them into camps."""

from collections.abc import Sequence
from itertools import combinations

from tiltyard.attempts.disagreement import BreaksJob
from tiltyard.records.evidence import Attempt
from tiltyard.records.panels import CrossTest, Pairing, Panel
from tiltyard.referee.guarded import is_test_material
from tiltyard.runs.deciding.camps import form_camps
from tiltyard.runs.deciding.judge import RunJudge
from tiltyard.runs.opinions import Hearing
from tiltyard.runs.session import Session
from tiltyard.runs.waves import gather_limited

LARGEST_PANEL = 6
"""Distinct patches that all meet. Any others meet the first only."""


async def convene(session: Session, ranked: Sequence[Attempt], judge: RunJudge | None) -> Panel:
    """`ranked` is best first."""
    leader, *rivals = distinct = [
        attempt
        for place, attempt in enumerate(ranked)
        if attempt.output_id not in {earlier.output_id for earlier in ranked[:place]}
    ]
    pairs = [*((leader, rival) for rival in rivals), *combinations(distinct[1:LARGEST_PANEL], 2)]
    await session.journal.note("panel", f"Looking for disagreement among {len(distinct)} patches.")
    measurer = _Measurer(session)
    await measurer.find_breaks(distinct)
    pairings = await gather_limited((measurer.pair(a, b) for a, b in pairs), session.run.plan.concurrency)
    for place, rival in enumerate(rivals[: LARGEST_PANEL - 1]):
        if judge is None or (reading := await judge.reading(leader, rival)) is None:
            continue
        pairings[place] = pairings[place].model_copy(update={"reading": reading})
    panel = Panel(pairings=tuple(pairings), camps=form_camps(ranked, pairings))
    session.record(panel, files=measurer.hearing.logs)
    return panel


class _Measurer:
    def __init__(self, session: Session) -> None:
        self._session, self._contract = session, session.run.plan.contract
        self._breaks: dict[str, dict[str, str]] = {}
        self.hearing = Hearing(session, self._contract, session.run.baseline)

    async def find_breaks(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            if any(not change.startswith("added") for change in attempt.findings.api_changes):
                job = BreaksJob(contract=self._contract, patch=self._session.output_of(attempt.attempt_id))
                self._breaks[attempt.attempt_id] = (await self._session.execute(job, "panel")).found.by_name

    async def pair(self, a: Attempt, b: Attempt) -> Pairing:
        code_a, code_b = self._code(a), self._code(b)
        breaks_a, breaks_b = (self._breaks.get(each.attempt_id, {}) for each in (a, b))
        pairing = Pairing(
            a=a.attempt_id,
            b=b.attempt_id,
            shared_files=len(code_a & code_b) / len(code_a | code_b) if code_a | code_b else 1.0,
            api_conflicts=tuple(sorted({name for name, _ in breaks_a.items() ^ breaks_b.items()})),
            a_tests_on_b=self._crossed(a, b),
            b_tests_on_a=self._crossed(b, a),
        )
        if len(pairing.failures) < 2 or pairing.shared_files:
            return pairing
        together = [await self.hearing.cross(*sides, with_own_code=True) for sides in ((a, b), (b, a))]
        return pairing.model_copy(
            update={"complementary": all(each and each.check == "pass" for each in together)}
        )

    def _code(self, attempt: Attempt) -> set[str]:
        return {
            file.path
            for file in attempt.findings.files
            if not is_test_material(file.path, self._contract.rules)
        }

    def _crossed(self, author: Attempt, other: Attempt) -> CrossTest | None:
        opinions = self._session.run.opinions_of(other)
        return next((each.tests for each in opinions if each.rival_id == author.attempt_id), None)
