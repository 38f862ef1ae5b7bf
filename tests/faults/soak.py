"""Kill -9 at seeded random moments, resume, and check what must always hold.

A scripted provider on loopback numbers its replies. A reply whose number has reached the disk is a finished
paid call, so the provider must never see that request again.
"""

import contextlib
import random
import re
import subprocess
import sys
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.processes import processes_with, wait_until
from tests.support.provider import ScriptedProvider
from tests.support.provider_script import Call, Say
from tests.support.repos import FIX, QUICK_GATE, WRONG, Repo
from tests.support.shell import Shell
from tiltyard.ledger.integrity import stored_artifacts, verify_ledger
from tiltyard.ledger.store import Ledger

SCENARIOS = ("run", "batch", "optimize", "trial")
CALLER = """
import json, socket, sys
port, model = sys.argv[1:]
body = json.dumps({"model": model, "messages": [{"role": "user", "content": sys.stdin.read()}]}).encode()
with socket.create_connection(("127.0.0.1", int(port))) as line:
    line.sendall(b"POST /chat/completions HTTP/1.0\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(body), body))
    reply = json.loads(line.makefile("rb").read().partition(b"\\r\\n\\r\\n")[2])
print(reply["choices"][0]["message"]["content"])
"""


@dataclass
class Tally:
    kills: int = 0
    completed: int = 0
    calls: int = 0
    cut_off: int = 0
    """Calls in flight at a kill, which a resume has to make again."""


@dataclass
class Trial:
    """One scenario in a folder of its own, killed until it gets to finish."""

    scenario: str
    shell: Shell
    provider: ScriptedProvider
    confined: bool
    requests: list[tuple[str, str]] = field(default_factory=list)
    finished: dict[tuple[str, str], int] = field(default_factory=dict)
    """For each finished call's request, how often the provider had seen it by then."""
    evidence: list[str] = field(default_factory=list)

    def __post_init__(self):
        self.repo = Repo(self.shell.cwd)
        self.repo.commit({"bench.sh": "echo METRIC steps=$(cat steps)\n", "steps": "100\n"})
        self.untouched = self.repo.fingerprint()
        self.state = self.repo.path / ".tiltyard"
        (self.shell.home / "caller.py").write_text(CALLER)
        (self.shell.home / "tasks.csv").write_text(
            "id,task,input\n" + "".join(f"t{n},Fix {n},Say {n}\n" for n in range(4))
        )
        self.shell.env |= {"SOAK": str(self.shell.home), **self.provider.env}
        self.provider.script(self._reply)

    def start(self):
        has_run = self.scenario != "trial" and self.evidence
        arguments = (
            ("resume", "last")
            if has_run
            else (*self._command(), *([] if self.confined else ["--no-sandbox"]))
        )
        return self.shell.start(*arguments, "--json")

    def check(self):
        wait_until(lambda: not processes_with(f"SOAK={self.shell.home}"), seconds=20)
        assert self.repo.fingerprint() == self.untouched, "the checkout changed"
        for request, times in self.finished.items():
            assert self.requests.count(request) == times, f"a finished call was repeated: {request}"
        stored = b"".join(path.read_bytes() for path in self.state.glob("trials/**/*.json*"))
        if self.scenario != "trial" and (self.state / "ledger.sqlite").exists():
            with Ledger(self.state / "ledger.sqlite") as ledger:
                assert verify_ledger(ledger).problems == ()
                digests = [event.digest for event in ledger.scan()]
                stored = b"".join(zlib.decompress(artifact.deflated) for artifact in stored_artifacts(ledger))
            assert digests[: len(self.evidence)] == self.evidence, "evidence was lost"
            self.evidence = digests
        on_disk = {self.requests[int(number)] for number in re.findall(rb"reply-(\d+)", stored)}
        assert on_disk >= set(self.finished), "a finished call was lost"
        self.finished = {request: self.requests.count(request) for request in on_disk}

    def _reply(self, request):
        self.requests.append((request.model, request.text))
        edits = (Call("edit", {"path": "calc.py", "old": "a - b", "new": "a + b"}),)
        calls = edits if request.tools and not request.tool_results else ()
        return Say(f"reply-{len(self.requests) - 1}", calls=calls, delay=0.05)

    def _worker(self, name, action):
        caller = f"{sys.executable} -S {self.shell.home}/caller.py"
        return f"cmd:{caller} {self.provider.server_port} {name} && {action}"

    def _command(self):
        tasks, fixers = self.shell.home / "tasks.csv", {"bad": WRONG, "good": FIX}
        if self.scenario == "trial":
            return (
                "trial",
                tasks,
                "--champion",
                self._worker("old", "true"),
                "--challenger",
                self._worker("new", "true"),
            )
        if self.scenario == "optimize":
            fixers = {"halver": "echo $(($(cat steps) / 2)) > steps", "idler": "echo x >> notes"}
        workers = [
            word
            for name, action in fixers.items()
            for word in ("--worker", f"{name}={self._worker(name, action)}")
        ]
        if self.scenario == "optimize":
            ideas = ("--idea", "Halve it", "--idea", "Write notes", "--rounds", 1, "--metric", "steps")
            return "optimize", "Fewer steps", "--bench", "sh bench.sh", "--gate", "true", *workers, *ideas
        if self.scenario == "batch":
            return "batch", tasks, *workers, "--gate", QUICK_GATE, "--every-worker", "--concurrency", 2
        model = ("--worker", "model=api:openai:gpt-4o-mini")
        return "run", "Fix add", *workers, *model, "--gate", QUICK_GATE, "--tournament", "--concurrency", 2


def soak(scenario, kills, seed, folder):
    """Half of the kills fall anywhere, start-up included, and half just after the provider gets a call."""
    luck, tally = random.Random(f"{scenario}{seed}"), Tally()
    while tally.kills < kills:
        (root := Path(folder, f"{scenario}{tally.completed}")).mkdir()
        with ScriptedProvider() as provider:
            trial = Trial(scenario, Shell(root), provider, confined=tally.completed % 2 == 0)
            while not _finishes(trial, luck if tally.kills < kills else None):
                tally.kills += 1
        tally.completed += 1
        tally.calls += len(trial.requests)
        tally.cut_off += len(trial.requests) - len(set(trial.requests))
        assert tally.completed <= 3 * kills, "it keeps finishing before it can be killed"
    return tally


def _finishes(trial, luck):
    calls_before, patience = len(trial.requests), 300
    with trial.start() as process:
        if luck and luck.random() < 0.5:
            patience = luck.uniform(0, 3)
        elif luck:
            wait_until(lambda: len(trial.requests) > calls_before or process.poll() is not None)
            patience = luck.uniform(0, 0.5)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=patience)
        process.kill()
        output = process.communicate()
    trial.check()
    assert process.returncode == 0 or (luck and process.returncode == -9), output
    return process.returncode == 0
