"""What each level of proof is worth, and how well patches are chosen, on real agents' recorded patches."""

import random
from itertools import combinations, permutations
from statistics import fmean

from benchmarks import DATA
from benchmarks._patches import independent_patches, is_right, rows, strong_systems
from tiltyard import Router
from tiltyard.records.evidence import Attempt, Findings
from tiltyard.records.proof import Opinion
from tiltyard.referee.agreement import code_change, coverage, overlap
from tiltyard.referee.ordering import in_order, merits_of
from tiltyard.referee.proof import MEASURED_CHANCES, MUCH_THE_SAME, AttemptEvidence, prove, seconded_in

TARGETS = {
    "the quarter of pairs that agree most": 92,
    "lead with no track record": 1.5,
    "lead with a learnt track record": 4,
}


class Task:
    def __init__(self, patches):
        changes = {system: code_change(patch["patch"]) for system, patch in patches.items()}
        self.right = {system: is_right(patch) for system, patch in patches.items()}
        self.lines = {system: patch["src_lines"] for system, patch in patches.items()}
        self.attempts = {
            system: Attempt(
                attempt_id=system,
                worker=system,
                worker_spec="",
                worker_version="",
                findings=Findings(status="passed", reason="", fixes=(), changes_code=bool(changes[system])),
                started_at=0,
                seconds=0,
                output_id=patch["patch"],
            )
            for system, patch in patches.items()
        }
        self.opinions = {
            (a, b): Opinion(
                attempt_id=a,
                rival_id=b,
                rival=b,
                rival_passed=True,
                agreement=overlap(changes[a], changes[b]),
                coverage=coverage(changes[a], changes[b]),
            )
            for a, b in permutations(patches, 2)
        }

    def among(self, systems):
        return [system for system in systems if system in self.right]

    def choice(self, systems, track_record, required):
        standings, field = {}, self.among(systems)
        seconded = seconded_in(self.opinions[pair] for pair in permutations(field, 2))
        for system in field:
            attempt, opinions = (
                self.attempts[system],
                [self.opinions[system, b] for b in field if b != system],
            )
            proof = prove(AttemptEvidence(attempt.findings, opinions, seconded=seconded))
            standings[system] = merits_of(attempt, proof, opinions, track_record, required=required)
        return in_order(standings)[0][0]

    def pairs(self, systems):
        """Each pair's agreement, and how many of the two are right."""
        pairs = combinations(self.among(systems), 2)
        return [(self.opinions[a, b].agreement, self.right[a] + self.right[b]) for a, b in pairs]


def top_quarter(tasks, systems):
    pairs = sorted((pair for task in tasks for pair in task.pairs(systems)), key=lambda pair: -pair[0])
    return fmean(right / 2 for _, right in pairs[: len(pairs) // 4])


def track_records(tasks, systems, seed):
    """Online: each task comes with what a router has learnt from the outcomes of the earlier ones."""
    router = Router(systems, worth=1.0)
    for number, task in enumerate(random.Random(seed).sample(tasks, len(tasks))):
        yield task, router.track_record("bugfix", True)
        for system in task.among(systems):
            router.observe(str(number), "bugfix", system, accepted=True, cost_usd=None, weak_gate=True)
            router.review(str(number), "bugfix", system, right=task.right[system])


def figures_for(tasks, ten, seed):
    at_random = fmean(fmean(task.right[system] for system in task.among(ten)) for task in tasks)
    unknown, learnt = [(task, {}) for task in tasks], list(track_records(tasks, ten, seed))

    def lead(records, required):
        return fmean(task.right[task.choice(ten, record, required)] for task, record in records) - at_random

    fewest = fmean(task.right[min(task.among(ten), key=task.lines.get)] for task in tasks)
    return {
        "the quarter of pairs that agree most": top_quarter(tasks, ten),
        "a random pick": at_random,
        "lead of the fewest lines": fewest - at_random,
        "lead with no track record": lead(unknown, "none"),
        "lead with a learnt track record": lead(learnt, "none"),
        "no track record, and a corroborated patch must come first": lead(unknown, "judged"),
        "a learnt one, and a corroborated patch must come first": lead(learnt, "judged"),
    }


def choosing(tasks, systems):
    """There are eleven strong systems, so each row covers every way to take ten."""
    found = [figures_for(tasks, ten, seed) for seed, ten in enumerate(combinations(systems, 10))]
    print("| % right | mean | least | most |\n|---|---|---|---|")
    means = {}
    for name in found[0]:
        figures = [100 * each[name] for each in found]
        means[name] = fmean(figures)
        print(f"| {name} | {means[name]:.1f} | {min(figures):.1f} | {max(figures):.1f} |")
    return all(means[name] >= least for name, least in TARGETS.items())


def own_tests_factor():
    """How much more often a right patch's own tests prove it than a wrong one's, on the hard tasks."""
    with_tests = {(patch["instance_id"], patch["system"]) for patch in rows("patches") if patch["test_lines"]}
    ran = [
        found
        for task in rows("measured")
        if not task["skipped"]
        for system, found in task["patches"].items()
        if found["existing"] and (task["instance_id"], system) in with_tests
    ]
    right, wrong = (
        fmean(bool(each["proved"]) for each in ran if each["resolved"] == side) for side in (True, False)
    )
    return right / wrong, len(ran)


def chances(tasks, systems, by_task):
    strong = (patch for patches in by_task.values() for system, patch in patches.items() if system in systems)
    unbroken = [patch for patch in strong if patch.get("recorded_p2p_failed") == 0]
    none = fmean(map(is_right, unbroken))
    pairs = [pair for task in tasks for pair in task.pairs(systems)]
    agreeing = [right / 2 for agreement, right in pairs if agreement >= MUCH_THE_SAME]
    # One of the task's hidden tests, drawn at random, stands for the user's failing test.
    hidden = {task["instance_id"]: len(task["FAIL_TO_PASS"]) for task in rows("tasks")}
    passes = [1 - patch["recorded_f2p_failed"] / hidden[patch["instance_id"]] for patch in unbroken]
    found = {
        "verified": (fmean(map(is_right, unbroken), weights=passes), len(unbroken)),
        "corroborated": (fmean(agreeing), len(agreeing)),
        "none": (none, len(unbroken)),
    }
    if (DATA / "patches/measured.jsonl.xz").exists():
        factor, with_tests = own_tests_factor()
        found["self_tested"] = none * factor / (none * factor + 1 - none), with_tests
    else:
        print("\nself_tested is left out: it needs measured.jsonl.xz, which no public source holds.")
    print("\n| level | right | from | in the code |\n|---|---|---|---|")
    for level, (share, count) in found.items():
        print(f"| {level} | {share:.1%} | {count:,} | {MEASURED_CHANCES[level]:.0%} |")
    print("\n| right patches in a pair | share that agree |\n|---|---|")
    for count in (2, 1, 0):
        agrees = [agreement >= MUCH_THE_SAME for agreement, right in pairs if right == count]
        print(f"| {count} | {fmean(agrees):.1%} |")
    return all(abs(share - MEASURED_CHANCES[level]) <= 0.01 for level, (share, _) in found.items())


def main() -> bool:
    by_task = independent_patches()
    systems = strong_systems(by_task)
    tasks = [
        Task({name: patches[name] for name in systems if name in patches}) for patches in by_task.values()
    ]
    return all([choosing(tasks, systems), chances(tasks, systems, by_task)])
