"""Signs, in one run of a gate or a worker, that the machine had a part in how it ended."""

import re
import signal

from tiltyard.ecosystems import registry
from tiltyard.records.base import fingerprint
from tiltyard.records.evidence import BaseGate
from tiltyard.records.workers import WorkerReport
from tiltyard.referee.gates import GateRun
from tiltyard.workspace.confinement.protocol import NOT_CONFINED, REFUSED_HOST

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
_PASSING_DETAIL = re.compile(r"0x[0-9a-f]+|/tmp\S*|\(\d+\)|\d+(\.\d+)? ?m?s\b")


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
    return None
