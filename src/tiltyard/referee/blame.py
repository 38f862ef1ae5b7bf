"""Whose fault is a failure: the patch's, the test's or the machine's?

Where one run leaves doubt, experiments decide: the gate runs again, with no other beside it, and on the base.
"""

import re
import signal
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from tiltyard.ecosystems import registry
from tiltyard.records.base import fingerprint
from tiltyard.records.evidence import BaseGate, Outcome
from tiltyard.records.words import listed
from tiltyard.records.workers import WorkerReport
from tiltyard.referee.gates import GateRun
from tiltyard.referee.neighbours import Neighbours, is_given_by_chance
from tiltyard.referee.weighing import FAILING, Standard, Weight, having
from tiltyard.workspace.confinement.protocol import NOT_CONFINED, REFUSED_HOST

Experiment = Callable[[Neighbours], Awaitable[GateRun]]
MOST_RUNS = 5
_MOST_SPOILT_RUNS = 3
_QUICK_SECONDS = 10
_FEW_PORTS = 30
_LAST_WORDS = 4000
_KILLS = {
    code: each.name
    for each in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
    for code in (-each, 128 + each)
}
_STARVED = re.compile(
    r"[Nn]o space left|ENOSPC|Disk quota exceeded|Too many open files|Resource temporarily unavailable"
    r"|Cannot allocate memory|MemoryError|[Oo]ut of memory|insufficient memory"
    r"|\b(Killed|Terminated)$|signal: (killed|terminated)|SIGKILL|SIGTERM"
    r"|(Error|[Ee]xit (code|value|status):?|Code:) 1(37|43)\b",
    re.MULTILINE,
)
_NO_NETWORK = re.compile(
    r"EAI_AGAIN|Temporary failure in name resolution|Could ?n[o']t resolve host|UnknownHostException"
    r"|Network is unreachable|dial tcp.*(no such host|i/o timeout)|dns error|module lookup disabled"
    rf"|{REFUSED_HOST}"
)
_NO_REGISTRY = re.compile(
    r"ECONN(REFUSED|RESET)|ETIMEDOUT|ENOTFOUND|ENOTCACHED|Connection (refused|reset)|timed out"
    r"|\b(E|HTTP |status:? )(429|5\d\d)\b"
)
_MISSING_PROGRAM = re.compile(r" ([\w.+-]+): (?:command )?not found$", re.MULTILINE)
_NOT_FOUND = 127
_SHELL_COULD_NOT_START = r"exited with code 12[67]: (?:/bin/sh|(?:/usr/bin/)?env): (?:(?:line )?1: )?(.+)"
_PASSING_DETAIL = re.compile(r"0x[0-9a-f]+|/tmp\S*|\(\d+\)|\d+(\.\d+)? ?m?s\b")


# Signs, in one run, that the machine had a part in how it ended.


def obstacle(run: GateRun) -> tuple[str, str] | None:
    """Why a runner could not start, and the name that this concerns, if any."""
    if run.process.ok or run.ran_a_test:
        return None
    said = run.process.output[-_LAST_WORDS:]
    for pattern, cause in (each for ecosystem in registry.ecosystems() for each in ecosystem.obstacles):
        if found := re.search(pattern, said, re.MULTILINE):
            return found.expand(cause), next(filter(None, found.groups()), "")
    return None


def disturbance(run: GateRun, base: BaseGate | None) -> str | None:
    """Why this run says nothing of the code, whether it passed or failed."""
    process, usual_code = run.process, base.result.exit_code if base else None
    if process.exit_code and re.match(NOT_CONFINED, process.output):
        return f"could not be confined: {process.output.splitlines()[0]}"
    if run.was_disk_full:
        return "ran on a full disk"
    held = run.ports.of_strangers | run.ports.of_neighbours
    if taken := sorted(held.intersection(base.ports if base else ())):
        return f"needs port {taken[0]}, which another program held"
    if process.ok or process.timed_out or process.flooded:
        return None
    if process.exit_code in _KILLS and process.exit_code != usual_code:
        return f"was ended from outside, by {_KILLS[process.exit_code]}"
    said = process.output[-_LAST_WORDS:]
    if process.exit_code == _NOT_FOUND != usual_code and (missing := _MISSING_PROGRAM.search(said)):
        # One that only the patch's own code calls is the patch's to provide.
        is_the_gates = re.search(rf"(^|[;&|]\s*){re.escape(missing[1])}\b", run.gate.command)
        return f"needs the program `{missing[1]}`, which was not found" if is_the_gates else None
    never_started = run.setup_failure or (base and base.outcomes and not run.ran_a_test)
    lost = _NO_NETWORK.search(said) or (_NO_REGISTRY.search(said) if run.setup_failure else None)
    return f"could not reach what it installs from ({lost[0]})" if never_started and lost else None


def seems_starved(run: GateRun) -> bool:
    """Of time, disk or memory. The patch may be the glutton, or a neighbour."""
    process = run.process
    is_cut_short = process.timed_out or process.exit_code in _KILLS or _STARVED.search(process.output)
    return run.was_disk_full or (not process.ok and bool(is_cut_short))


def signature(run: GateRun, test: str) -> str | None:
    """Stands for the way in which a test failed."""
    message = run.report.messages.get(test) if run.report else None
    return fingerprint(_PASSING_DETAIL.sub("", message))[:12] if message else None


def last_words(run: GateRun) -> str:
    """Stands for the way in which a gate with no report failed."""
    return fingerprint(_PASSING_DETAIL.sub("", run.process.output.strip().rpartition("\n")[2]))[:12]


def why_worker_was_let_down(report: WorkerReport, was_disk_full: bool) -> str | None:
    """For a worker whose work did not pass."""
    error = report.error or ""
    if was_disk_full or "No space left on device" in error:
        return "the disk was full while it worked"
    if unconfined := re.match(rf"exited with code \d+: ({NOT_CONFINED}.*)", error):
        return f"it could not be confined: {unconfined[1]}"
    if error.startswith("exited with code") and (refused := re.findall(REFUSED_HOST, report.log)):
        return f"it gave up after it was kept from {refused[-1]}: add that to `hosts` under [sandbox]"
    if killed := re.match(r"exited with code 1(?:29|37|43)\b|died of signal (?:1|9|15)\b", error):
        return f"it was ended from outside: it {killed[0]}"
    if missing := re.match(r"exited with code 127:.* ([\w.+-]+|/\S+): (?:command )?not found$", error):
        return f"the program `{missing[1]}` was not found"
    if unstarted := re.match(_SHELL_COULD_NOT_START, error):
        return f"it never started: {unstarted[1]}. See that the file is executable, and its first line right"
    return None


# What further runs are worth.


def repeats_needed(run: GateRun) -> int:
    """How often a failure must be seen. Where runs are quick, more certainty is cheap."""
    return 3 if run.process.seconds < _QUICK_SECONDS else 2


def _company_after(runs: Sequence[GateRun]) -> Neighbours:
    """Waiting to be alone holds others up, so the next run avoids only those who could have mattered."""
    if any(map(seems_starved, runs)):
        return Neighbours.NOBODY
    return Neighbours.ANYONE if all(run.process.ok for run in runs) else Neighbours.OTHER_PROJECTS


def _had_enough(run: GateRun) -> bool:
    """Of time, disk and memory. If it had the host to itself, any lack was of its own making."""
    return not run.was_disk_full and (run.company == Neighbours.NOBODY or not seems_starved(run))


def _times(runs: Sequence[GateRun], *outcomes: str) -> Counter[str]:
    return Counter(test for run in runs for test in having(run.outcomes, *outcomes))


# The base: the test, or the machine?


@dataclass(frozen=True)
class Steady:
    """What holds of a gate on the base, over all its runs. The fields are `BaseGate`'s."""

    run: GateRun
    """With each flaky test counted as passed."""
    flaky: tuple[str, ...]
    is_unsteady: bool
    failures: dict[str, str]
    last_words: str | None
    ports: tuple[int, ...]
    rewrites: tuple[str, ...]
    times_failed: int


async def settle_base(
    first: GateRun, again: Experiment, standard: Standard, earlier: BaseGate | None = None
) -> Steady:
    """A failure on the base shows a need only if it repeats: now, or as it did `earlier` on this base."""
    runs = [first]
    if earlier and _fails_as_before(first, earlier):
        return replace(_steady(runs), times_failed=earlier.times_failed + 1)
    while len(runs) < MOST_RUNS and _is_base_in_doubt(runs, standard):
        runs.append(
            await again(
                max(_company_after(runs), Neighbours.WORKERS if _had_company(runs[-1]) else Neighbours.ANYONE)
            )
        )
    return _steady(runs)


def _fails_as_before(run: GateRun, earlier: BaseGate) -> bool:
    """In the way that was fully repeated then, with nothing that only further runs could tell."""
    now = _steady([run])
    is_plain = not (earlier.flaky or earlier.is_unsteady or earlier.ports or run.ports.own or obstacle(run))
    is_same = (run.outcomes, now.failures, now.last_words) == (
        earlier.outcomes,
        earlier.failures,
        earlier.last_words,
    )
    was_repeated = earlier.shows_need and earlier.times_failed >= repeats_needed(run)
    return was_repeated and is_plain and is_same and now.times_failed == 1


def _steady(runs: Sequence[GateRun]) -> Steady:
    sound = _sound_on_base(runs) or runs[-1:]
    fullest = max(reversed(sound), key=lambda run: (len(run.outcomes or ()), run.process.ok))
    flaky = _times(sound, "passed").keys() & _times(sound, *FAILING, "skipped").keys()
    ways = {
        test: {signature(run, test) for run in sound} for test in having(fullest.outcomes, "failed") - flaky
    }
    endings = {None if run.process.ok or run.report else last_words(run) for run in sound}
    return Steady(
        run=_as_passed(fullest, flaky),
        flaky=tuple(sorted(flaky)),
        is_unsteady=not flaky and len({run.process.ok for run in sound}) > 1,
        failures={test: way for test, found in ways.items() if len(found) == 1 and (way := found.pop())},
        last_words=endings.pop() if len(endings) == 1 else None,
        ports=_fixed_ports(runs),
        rewrites=tuple(sorted({path for run in runs for path in run.rewritten})),
        times_failed=sum(
            not run.process.ok and run.outcomes == fullest.outcomes for run in _sound_on_base(runs)
        ),
    )


def _is_base_in_doubt(runs: Sequence[GateRun], standard: Standard) -> bool:
    if not (sound := _sound_on_base(runs)):
        return len(runs) < _MOST_SPOILT_RUNS
    if len(runs) == 1 and any(map(is_given_by_chance, runs[0].ports.own)):
        return True  # Only a second run can tell whether it chose that port.
    if (weight := standard.weigh(*sound)).check == "pass":
        return False
    if obstacle(weight.run):
        return len(runs) < 2
    # A flaky test may have kept a later one from running, and one with a random title is never seen twice.
    failed = _times(sound, *FAILING)
    is_seen_once = any(failed[test] < 2 for test in weight.vetoes)
    return len(sound) < repeats_needed(weight.run) + is_seen_once


def _sound_on_base(runs: Sequence[GateRun]) -> list[GateRun]:
    return [run for run in runs if _had_enough(run) and not _had_company(run)]


def _had_company(run: GateRun) -> bool:
    """Until its own ports are known, any server of another gate's may have answered its tests."""
    return run.company < Neighbours.WORKERS and bool(run.ports.of_neighbours)


def _fixed_ports(runs: Sequence[GateRun]) -> tuple[int, ...]:
    """Among hundreds that the system chose, some come up twice."""
    seen = Counter(port for run in runs for port in run.ports.own)
    enough = 2 if len(seen) <= _FEW_PORTS else 3
    return tuple(
        sorted(port for port, times in seen.items() if times >= enough or not is_given_by_chance(port))
    )


def _as_passed(run: GateRun, tests: set[str]) -> GateRun:
    if run.report is None or not tests:
        return run
    outcomes: dict[str, Outcome] = {
        test: "passed" if test in tests else outcome for test, outcome in run.report.outcomes.items()
    }
    is_cleared = having(run.outcomes, *FAILING) and not having(outcomes, *FAILING)
    process = replace(run.process, exit_code=0) if is_cleared else run.process
    return replace(run, report=replace(run.report, outcomes=outcomes), process=process)


# A candidate: the patch, the test, or the machine?


async def settle(
    first: GateRun, again: Experiment, on_base: Experiment, standard: Standard, base: BaseGate
) -> Weight:
    """`fail` only for what the patch does every time, and the base does not."""
    reruns = _Reruns([first], standard, base)
    while len(reruns.runs) < MOST_RUNS and reruns.is_in_doubt():
        reruns.runs.append(await again(_company_after(reruns.runs)))
    weight = reruns.weight()
    if weight.check != "fail" or not reruns.needs_control(weight):
        return weight
    if not (cause := reruns.shared_with(await on_base(_company_after(reruns.runs)), weight)):
        return weight
    # Chance may have struck the base as well.
    reruns.runs.append(await again(_company_after(reruns.runs)))
    last = reruns.weight()
    return (
        last
        if last.check == "pass"
        else replace(weight, check="invalid", reason=f"{weight.reason}, but {cause}")
    )


@dataclass(frozen=True)
class _Reruns:
    runs: list[GateRun]
    standard: Standard
    base: BaseGate

    @property
    def sound(self) -> list[GateRun]:
        return [run for run in self.runs if _had_enough(run) and not disturbance(run, self.base)]

    def weight(self) -> Weight:
        if not self.sound:
            cause = disturbance(self.runs[-1], self.base) or "was short of disk or memory"
            return Weight(self.runs[-1], "invalid", cause)
        weight = self.standard.weigh(*self.sound)
        if weight.check == "pass" and (lucky := self._fixed_by_luck(weight)):
            return replace(weight, check="invalid", reason=f"passes {lucky} only now and then")
        return weight

    def is_in_doubt(self) -> bool:
        weight, sound = self.weight(), self.sound
        if weight.check == "invalid":
            return bool(sound) or len(self.runs) < _MOST_SPOILT_RUNS
        if weight.check == "pass":
            # A flaky failure can keep the rest of a gate from running, so a run without one is worth having.
            flaky = weight.tests.flaky if weight.tests else ()
            has_clean_run = any(having(run.outcomes, *FAILING).isdisjoint(flaky) for run in sound)
            return not has_clean_run and len(self.runs) < _MOST_SPOILT_RUNS
        if self._fails_as_the_base_did(weight):
            return False
        could_be_chance = weight.tests is None or having(weight.run.outcomes, "failed") & weight.vetoes
        needed = repeats_needed(weight.run) if could_be_chance and not seems_starved(weight.run) else 2
        return self.base.is_unsteady or len(sound) < needed

    def needs_control(self, weight: Weight) -> bool:
        """The base has nothing to add where the patch fails only what the base was seen to fail."""
        run, base = weight.run, self.base
        if run.setup_failure or seems_starved(run) or obstacle(run):
            return True
        if weight.tests is None:
            has_new_code = run.process.exit_code != base.result.exit_code
            return base.outcomes is not None or has_new_code or self._ends_anew(run)
        has_news = not weight.vetoes or weight.vetoes - set(weight.tests.still_failing)
        return bool(has_news or weight.vetoes & base.failures.keys()) and not self._fails_as_the_base_did(
            weight
        )

    def shared_with(self, control: GateRun, weight: Weight) -> str | None:
        """How the base fails now as it did not at the start, if that could explain the patch's failure."""
        base = self.base
        if cause := disturbance(control, base):
            return f"on the base it {cause}"
        if control.setup_failure:
            return "it now fails on the base too"
        if base.awaits_tests:
            return None
        if blocked := obstacle(control):
            return f"on the base too {blocked[0]}"
        if self._ends_anew(control) and last_words(control) == last_words(weight.run):
            return "the base now does the same"
        now = self.standard.weigh(control)
        if now.tests is None or not weight.vetoes:
            # Where the base's tests fail anyway, its exit code says nothing of the rest of the gate.
            has_changed = (control.process.exit_code, now.reason) != (
                base.result.exit_code,
                base.result.reason,
            )
            return (
                "the base now fails too" if now.check == "fail" and has_changed and not now.vetoes else None
            )
        newly = now.vetoes - set(now.tests.still_failing)
        known = weight.vetoes & base.failures.keys()
        differently = any(
            base.failures[test] != signature(control, test) == signature(weight.run, test) for test in known
        )
        return "the base now does the same" if newly & weight.vetoes or differently else None

    def _ends_anew(self, run: GateRun) -> bool:
        return not (run.process.ok or run.report) and self.base.last_words not in (None, last_words(run))

    def _fails_as_the_base_did(self, weight: Weight) -> bool:
        return any(self.base.failures.get(test, "") == signature(weight.run, test) for test in weight.vetoes)

    def _fixed_by_luck(self, weight: Weight) -> str | None:
        """Trying until it passes would let any patch through, so what always failed must mostly pass."""
        sound = self.sound
        if len(sound) == 1 or not self.base.shows_need:
            return None
        if weight.tests is None:
            passes = sum(self.standard.weigh(run).check == "pass" for run in sound)
            return None if 2 * passes > len(sound) else "the gate"
        passed, failed = _times(sound, "passed"), _times(sound, "failed")
        return listed([test for test in weight.tests.fixed if passed[test] <= failed[test]]) or None
