"""From the evidence about an attempt to its level of proof. Pure.

Every run, batch, trial and report takes its levels from here.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from tiltyard.records.evidence import Findings
from tiltyard.records.judging import JudgeApproval
from tiltyard.records.proof import LEVELS, Level, Opinion, Proof, ProofStep, Reviews
from tiltyard.records.words import counted, listed

MUCH_THE_SAME = 0.5
"""The agreement from which two patches corroborate each other."""

MEASURED_CHANCES: dict[Level, float] = {
    "verified": 0.96,
    "corroborated": 0.88,
    "self_tested": 0.83,
    "judged": 0.81,
    "none": 0.81,
}
"""The share of recorded patches at each level that were right: see docs/proof.md."""
_MEASURED_WEIGHT = 10
"""They count as this many of the repository's own reviews."""

MEANINGS: dict[Level, str] = {
    "verified": "it fixes a test that its worker did not write",
    "corroborated": "another worker, which never saw it, bears it out",
    "self_tested": "only its own tests show that it works",
    "judged": "a judge or a person approved it, and no test shows that it works",
    "none": "it breaks no test, and nothing shows that it works",
}
_A_TEST = "A test of your own that fails on the base would verify it; --tests-first has one written for you."
_A_RIVAL = (
    "The same change from a worker on another model, or its tests, would corroborate it (--tournament)."
)
WAYS_UP: dict[Level, tuple[str, ...]] = {
    "verified": (),
    "corroborated": (_A_TEST,),
    "self_tested": (_A_RIVAL, _A_TEST),
    "judged": (_A_RIVAL, _A_TEST),
    "none": ("A judge (--judge) or you could approve it.", _A_RIVAL, _A_TEST),
}


@dataclass(frozen=True)
class AttemptEvidence:
    """All that has been gathered about one attempt."""

    findings: Findings
    opinions: Sequence[Opinion] = ()
    approval: JudgeApproval | None = None
    approved_by: str | None = None
    seconded: Collection[str] = ()
    """The attempts of the run whose very change another worker made too."""


def seconded_in(opinions: Iterable[Opinion]) -> set[str]:
    return {
        each.attempt_id
        for each in opinions
        if each.agreement == 1 and each.rival_passed and not each.dependence
    }


class Witness(Protocol):
    """One sort of evidence. It gives no step where it does not apply."""

    def __call__(self, evidence: AttemptEvidence) -> Iterator[ProofStep]: ...


def _gates(evidence: AttemptEvidence) -> Iterator[ProofStep]:
    findings = evidence.findings
    if findings.status != "passed":
        is_veto = findings.status in ("failed", "disqualified")
        yield ProofStep(name="gates", check="fail" if is_veto else "invalid", finding=findings.reason)
    elif findings.fixes:
        yield ProofStep(
            name="gates", check="pass", finding=f"fixes {listed(findings.fixes)}", proves="verified"
        )
    elif findings.gates:
        yield ProofStep(
            name="gates", check="pass", finding="they pass, but no test of yours fails without it"
        )
    else:
        yield ProofStep(name="gates", check="invalid", finding="no gate applies to it")


def _benchmark(evidence: AttemptEvidence) -> Iterator[ProofStep]:
    if (found := evidence.findings.measurement) is None:
        return
    if found.verdict == "improved":
        yield ProofStep(name="benchmark", check="pass", finding=found.reason, proves="verified")
    elif found.verdict == "inconclusive":
        yield ProofStep(name="benchmark", check="invalid", finding=found.reason)
    else:
        check = "pass" if evidence.findings.status == "passed" else "fail"
        yield ProofStep(name="benchmark", check=check, finding=found.reason)


def _own_tests(evidence: AttemptEvidence) -> Iterator[ProofStep]:
    findings, name = evidence.findings, "own tests"
    added = [test for gate in findings.gates if gate.tests and not gate.hidden for test in gate.tests.added]
    if findings.proving_tests:
        finding = f"fail on the base and pass with it: {listed(findings.proving_tests)}"
        yield ProofStep(name=name, check="pass", finding=finding, proves="self_tested")
    elif added and findings.status == "passed":
        yield ProofStep(
            name=name, check="fail", finding=f"none of these shows a fault in the base: {listed(added)}"
        )
    elif findings.status == "passed":
        yield ProofStep(name=name, check="invalid", finding="it brought none that ran and failed on the base")


def _old_tests(evidence: AttemptEvidence) -> Iterator[ProofStep]:
    if weakened := evidence.findings.weakened_tests:
        finding = f"it rewrites these so that they pass without its fix: {listed(weakened)}"
        yield ProofStep(name="old tests", check="fail", finding=finding)


def _recorded(evidence: AttemptEvidence) -> Iterator[ProofStep]:
    """What the referee's inquiries put into words themselves."""
    yield from evidence.findings.steps


def _rivals_tests(evidence: AttemptEvidence) -> Iterator[ProofStep]:
    for opinion in evidence.opinions:
        if (tests := opinion.tests) is None:
            continue
        name = f"tests of {opinion.rival}"
        if tests.check != "pass":
            yield ProofStep(name=name, check=tests.check, finding=tests.reason)
        elif tests.supporting:
            finding = f"fail on the base and pass with it: {listed(tests.supporting)}"
            yield _support(name, finding, opinion)
        else:
            yield ProofStep(
                name=name, check="invalid", finding="they pass, but none shows a fault in the base"
            )


def _agreement(evidence: AttemptEvidence) -> Iterator[ProofStep]:
    for opinion in evidence.opinions:
        name, share = f"agreement with {opinion.rival}", f"{opinion.agreement:.0%} of the change is shared"
        # The difference from a patch that failed may be the very thing that matters.
        is_alike = opinion.agreement >= (MUCH_THE_SAME if opinion.rival_passed else 1.0)
        if is_alike and (doubt := _why_the_rest_matters(opinion, evidence)):
            yield ProofStep(name=name, check="fail", finding=f"{share}, but {doubt}")
        elif is_alike:
            more = f", though {opinion.rival} changes {counted(opinion.further_lines, 'more line')}"
            yield _support(name, share + more * bool(opinion.further_lines), opinion)
        elif opinion.rival_passed:
            yield ProofStep(name=name, check="fail", finding=f"{share}, which is too little")


def _why_the_rest_matters(opinion: Opinion, evidence: AttemptEvidence) -> str | None:
    """Much of a small change is boilerplate, so likeness counts only where nothing speaks against it."""
    if opinion.tests and opinion.tests.check == "fail":
        return f"it fails the tests of {opinion.rival}"
    if opinion.coverage < 1 and opinion.rival_id in evidence.seconded:
        return f"it lacks code that {opinion.rival} and another worker both wrote"
    return None


def _support(name: str, finding: str, opinion: Opinion) -> ProofStep:
    if opinion.dependence:
        return ProofStep(name=name, check="invalid", finding=f"{finding}, but {opinion.dependence}")
    return ProofStep(name=name, check="pass", finding=finding, proves="corroborated")


def _approval(evidence: AttemptEvidence) -> Iterator[ProofStep]:
    if approval := evidence.approval:
        if approval.approved:
            yield ProofStep(name="judge", check="pass", finding=approval.reason, proves="judged")
        else:
            has_spoken = bool(approval.comparisons) and all(each.scores for each in approval.comparisons)
            yield ProofStep(name="judge", check="fail" if has_spoken else "invalid", finding=approval.reason)
    if evidence.approved_by:
        yield ProofStep(
            name="person", check="pass", finding=f"{evidence.approved_by} approved it", proves="judged"
        )


WITNESSES: tuple[Witness, ...] = (
    _gates,
    _benchmark,
    _own_tests,
    _old_tests,
    _recorded,
    _rivals_tests,
    _agreement,
    _approval,
)


def prove(evidence: AttemptEvidence) -> Proof:
    """An attempt that did not pass has no proof, whatever else speaks for it."""
    steps = tuple(step for witness in WITNESSES for step in witness(evidence))
    findings = evidence.findings
    levels = [step.proves for step in steps if findings.status == "passed" and step.check == "pass"]
    if not findings.changes_code:
        levels = [level for level in levels if level != "corroborated"]
    return Proof(level=max(levels, key=LEVELS.index, default="none"), steps=steps)


def with_chance(proof: Proof, reviews: Reviews) -> Proof:
    """`reviews` is how this repository's patches at that level have turned out."""
    right = MEASURED_CHANCES[proof.level] * _MEASURED_WEIGHT + reviews.right
    chance = round(right / (_MEASURED_WEIGHT + reviews.total), 3)
    return proof.model_copy(update={"chance": chance, "reviews": reviews})


def explain(proof: Proof) -> list[str]:
    """The level in plain words, the chance with its source, and what would raise the level."""
    sentences = [f"Proof: {proof.level}. {MEANINGS[proof.level].capitalize()}."]
    if proof.chance is not None:
        reviews = proof.reviews
        own = f"corrected by this repository's {reviews.right} right of {counted(reviews.total, 'review')}"
        source = f"measured on public patches, and {own if reviews.total else 'not yet on this repository'}"
        sentences.append(f"About {proof.chance:.0%} of such patches are right ({source}).")
    return [*sentences, *WAYS_UP[proof.level]]
