"""Mined tasks as they are found: written to their file at once, and reported."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from tiltyard.cli.output import print_json, progress, say, say_next, warn
from tiltyard.records.words import counted, listed
from tiltyard.suites.mine import Mined
from tiltyard.suites.tasks import SuiteTask, tasks_text
from tiltyard.tables.writer import write_file


@dataclass
class MiningLog:
    path: Path
    tasks: list[SuiteTask] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def add(self, mined: Mined) -> None:
        commit, subject = mined.commit.id[:12], mined.commit.message.partition("\n")[0][:60]
        if mined.task is None:
            self.skipped[commit] = mined.why_not
            progress(f"- {commit} {subject}: {mined.why_not[:200]}")
            return
        self.tasks.append(mined.task)
        write_file(self.path, tasks_text(self.tasks))
        progress(f"✓ {commit} {subject}", "green")
        if known := mined.task.known_failures:
            progress(f"  Not required, since the commit's own code fails them too: {listed(known, 200)}")

    def conclude(self, as_json: bool, *, is_shallow: bool) -> None:
        if is_shallow:
            warn("This is a shallow clone, so only its newest commits could be looked at.")
        if as_json:
            tasks = [task.model_dump(mode="json") for task in self.tasks]
            print_json({"path": str(self.path) if tasks else None, "tasks": tasks, "skipped": self.skipped})
        elif self.tasks:
            say(f"Wrote {counted(len(self.tasks), 'task')} to {self.path}. Skipped: {len(self.skipped)}.")
            say_next(f"tiltyard batch {shlex.quote(str(self.path))} --every-worker")
        else:
            say(f"No task was found. Commits that change both code and tests: {len(self.skipped)}.")
            say_next("git fetch --unshallow" if is_shallow else "tiltyard mine --commits 5000")
