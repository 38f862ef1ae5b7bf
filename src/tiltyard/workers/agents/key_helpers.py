"""A command in the user's own settings that prints a key.

It may need a password manager, a secret variable or any file, so it runs outside the sandbox, and the program
is told to read the key from a file.
"""

import asyncio
import os
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from tiltyard.models.faults import tidy_message
from tiltyard.records.workers import ProviderFault
from tiltyard.workers.agents.logins import in_background, overwrite
from tiltyard.workers.command import crash_of
from tiltyard.workspace.process import run_process

_LONGEST_SECONDS = 60
_USUAL_INTERVAL_MS = 300_000


@dataclass(frozen=True)
class KeyHelper:
    command: str | tuple[str, ...]
    folder: Path
    interval_ms: float | None = None
    """How long the program keeps a key before it asks again."""

    async def write_key(self, path: Path) -> ProviderFault | None:
        result = await run_process(self.command, cwd=self.folder, env=os.environ, timeout=_LONGEST_SECONDS)
        if result.ok and (key := result.stdout.strip()):
            overwrite(path, key)
            return None
        # What it printed may be a part of the key.
        why = "ran out of time" if result.timed_out else crash_of(replace(result, stdout=""))
        return ProviderFault(kind="auth", message=tidy_message(f"its key helper {why or 'printed nothing'}"))

    def kept_fresh(self, path: Path) -> AbstractAsyncContextManager[None]:
        async def ask_again() -> None:
            while True:
                await asyncio.sleep(max((self.interval_ms or _USUAL_INTERVAL_MS) / 2000, 1))
                await self.write_key(path)

        return in_background(ask_again)
