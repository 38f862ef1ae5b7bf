"""The text of a mined task: it must ask for the change without giving it away."""

import re
from dataclasses import dataclass

from tiltyard.attempts.attempt import AttemptJob
from tiltyard.records.contract import Contract
from tiltyard.records.journal import Journal, ScopedJournal
from tiltyard.records.providers import ModelSettings
from tiltyard.records.workers import WorkerSpec

_SHORTEST_LEAK = 8
_PATCH_CHARACTERS = 20_000
_RESTATE = """\
Below are a commit's message and its change. Write the request that a user could have made before the commit.
Say what is wrong or wanted, and name any public function or option that must exist afterwards.
Do not say how to implement it, and quote none of the new code. Reply with the request alone.

Message:
{message}

Change:
{patch}"""


@dataclass(frozen=True)
class Restater:
    worker: WorkerSpec
    models: ModelSettings
    contract: Contract
    """For a text task."""
    journal: Journal

    async def restate(self, commit_id: str, message: str, fix: bytes) -> str | None:
        prompt = _RESTATE.format(message=message, patch=fix.decode(errors="replace")[:_PATCH_CHARACTERS])
        job = AttemptJob(
            attempt_id=commit_id,
            worker=self.worker,
            prompt=prompt,
            contract=self.contract,
            models=self.models,
        )
        evidence = await job.run(ScopedJournal(self.journal, commit_id))
        answer = evidence.found.output_id if evidence.found.status == "passed" else None
        return evidence.files[answer].decode() if answer else None


def safe_wording(restated: str | None, message: str, fix: bytes) -> str | None:
    """The fullest of the restatement, the message and its subject that leaks nothing."""
    texts = (restated, message, message.partition("\n")[0])
    return next((text for text in texts if text and not leaks(text, fix)), None)


def leaks(text: str, fix: bytes) -> bool:
    """Whether the text quotes a line of code that the fix adds. Prose and signatures may be quoted."""
    lines = fix.decode(errors="replace").splitlines()
    existing = {_squeezed(line[1:]) for line in lines if line[:1] in ("-", " ")}
    added = (line[1:].strip() for line in lines if line.startswith("+") and not line.startswith("+++"))
    code = (
        line
        for line in added
        if re.search(r"[=(\[]|^return ", line) and not re.match(r"[#*/-]|def |class ", line)
    )
    quoted = _squeezed(text)
    return any(
        len(line) >= _SHORTEST_LEAK and line not in existing and line in quoted
        for line in map(_squeezed, code)
    )


def _squeezed(text: str) -> str:
    return "".join(text.split())
