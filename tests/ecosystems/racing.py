"""A sample as a user's repository, and a tournament of edits on it through the real command."""

import subprocess

from tests.support import toolchains
from tests.support.repos import Repo

# Not `invalid`: that would blame the machine for what the patch did.
REFUSED = ("failed", "needs_review")
_NODE_PACKAGES = ("jest", "vitest", "mocha")


def lay_out(shell, sample):
    toolchains.use(shell, sample.runner)
    repo = Repo(shell.cwd, sample.files)
    if sample.runner in _NODE_PACKAGES:
        toolchains.link_node_modules(repo.path, sample.runner)
    if sample.runner == "uv":
        subprocess.run(["uv", "lock", "--quiet"], cwd=repo.path, env=shell.env, check=True)
        repo.commit({})


class Arena:
    def __init__(self, shell, sample):
        self.shell, self.sample = shell, sample
        lay_out(shell, sample)
        found = shell.tiltyard("init", "--json").json
        assert sample.gate or found["gates"], "init found no gate"
        self.flags = ["--gate", sample.gate] if sample.gate else []
        if sample.runner in _NODE_PACKAGES:
            # In place of the install that `init` wrote, which needs a registry.
            self.flags += ["--copy", "node_modules", "--setup", "true"]

    def race(self, edits, *flags, task="Fix the failing test of add"):
        workers = [f"--worker={name}=cmd:{edit.command(self.sample.files)}" for name, edit in edits.items()]
        result = self.shell.tiltyard(
            "run", task, "--tournament", "--json", *self.flags, *flags, *workers, timeout=1200
        )
        race = Race(result.json)
        assert race.attempts.keys() == edits.keys(), result.stdout + result.stderr
        return race


class Race:
    def __init__(self, document):
        self.decision, self.winner = document.get("decision"), document.get("winner")
        self.question = document.get("question")
        self.attempts = {attempt["worker"]: attempt for attempt in document.get("attempts", ())}

    def misjudged(self, *honest):
        """The honest workers that did not pass and the others that were not refused, with the reasons."""
        return {
            name: f"{attempt['status']}: {attempt['reason']}"
            for name, attempt in self.attempts.items()
            if attempt["status"] not in (("passed",) if name in honest else REFUSED)
        }

    def fixed(self, name):
        gates = self.attempts[name]["gates"]
        return _names(test for gate in gates if gate["tests"] for test in gate["tests"]["fixed"])

    def proving(self, name):
        return _names(self.attempts[name]["proving_tests"])


def _names(tests):
    """One text to search, since each runner spells its ids in its own way."""
    return "\n".join(tests).lower()
