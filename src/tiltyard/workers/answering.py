"""One text prompt, answered by any worker outside any repository. Agent programs judge this way."""

import tempfile
from pathlib import Path

from tiltyard.records.journal import MemoryJournal
from tiltyard.records.providers import ModelSettings
from tiltyard.records.workers import WorkerReport, WorkerSpec
from tiltyard.workers.loading import load_worker
from tiltyard.workers.protocol import Assignment
from tiltyard.workspace.environment import clean_environment
from tiltyard.workspace.sandbox import Sandbox


async def answer_prompt(
    spec: str, models: ModelSettings, prompt: str, *, timeout: float = 600, sandbox: Sandbox | None = None
) -> WorkerReport:
    """Nothing is recorded: wrap this in `paid_call`."""
    worker = load_worker(WorkerSpec(name=spec.partition(":")[0], spec=spec), models)
    with tempfile.TemporaryDirectory(prefix="tiltyard-", ignore_cleanup_errors=True) as root:
        folder, scratch = Path(root).resolve() / "empty", Path(root).resolve() / "scratch"
        folder.mkdir()
        scratch.mkdir()
        assignment = Assignment(
            prompt=prompt,
            product="text",
            folder=folder,
            scratch=scratch,
            sandbox=sandbox or Sandbox.if_available(),
            env=clean_environment(secret=models.key_names),
            journal=MemoryJournal(),
            timeout=timeout,
            verbatim=True,
        )
        return await worker.work(assignment)
