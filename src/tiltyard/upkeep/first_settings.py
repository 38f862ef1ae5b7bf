"""Writing a project's first tiltyard.toml from what this machine and the project have. Spends nothing."""

import json
from dataclasses import dataclass
from pathlib import Path

from tiltyard.config.project import Project
from tiltyard.config.trust import record_trust
from tiltyard.ecosystems.protocol import Conventions, text_of
from tiltyard.errors import UsageError
from tiltyard.records.contract import Gate, in_folder
from tiltyard.records.workers import WorkerSpec
from tiltyard.referee.guarded import starts_known_runner
from tiltyard.runs.planning.contracts import conventions_here
from tiltyard.workers.detect import propose_judge, propose_workers
from tiltyard.workspace.snapshot import head_commit

_TEMPLATE = """\
# Tiltyard's settings. After a change, run `tiltyard trust`.

[workers]
# Who may attempt tasks. The router learns which of them to ask first.
{workers}

[referee]
# A patch must pass every gate, in a fresh checkout.
{gates}
{setup}
# copies = [".env"]           # ignored files that the tests need
# protect = ["migrations/"]   # touching these disqualifies

[judge]
# Ranks patches that pass, and approves them when no test can.
{judge}

[run]
# budget = 5.00   # dollars for one run
"""
_EXAMPLE_WORKERS = '# cheap = "claude:haiku"\n# strong = "api:openai:gpt-5"\n# script = "cmd:./fix.sh"'


@dataclass(frozen=True)
class Proposal:
    workers: list[WorkerSpec]
    judge: str | None
    conventions: Conventions
    cwd: str = "."

    def blind_gates(self, root: Path) -> list[str]:
        """Those of which only the exit code is likely to be known."""
        gates = (Gate(command=command, cwd=self.cwd) for command in self.conventions.gates)
        return [
            gate.command for gate in gates if not starts_known_runner(gate, lambda path: text_of(root / path))
        ]

    def as_toml(self) -> str:
        gates = [json.dumps(command) for command in self.conventions.gates]
        if self.cwd != ".":
            gates = [
                f"{{ command = {command}, cwd = {json.dumps(self.cwd, ensure_ascii=False)} }}"
                for command in gates
            ]
        setup = [in_folder(command, self.cwd) for command in self.conventions.setup]
        workers = (f"{each.name} = {json.dumps(each.spec)}" for each in self.workers)
        return _TEMPLATE.format(
            workers="\n".join(workers) or _EXAMPLE_WORKERS,
            gates=f"gates = [{', '.join(gates)}]" if gates else '# gates = ["make test"]',
            setup=f"setup = {json.dumps(setup)}" if setup else '# setup = ["npm ci"]',
            judge=f"spec = {json.dumps(self.judge)}" if self.judge else '# spec = "claude:sonnet"',
        )


def write_first_settings(project: Project, *, force: bool = False) -> Proposal:
    head_commit(project)
    if project.config_path.exists() and not force:
        fix = "Edit it and run `tiltyard trust`, or replace it with --force."
        raise UsageError("config_exists", f"{project.config_path} already exists.", fix)
    workers = propose_workers()
    proposal = Proposal(workers, propose_judge(workers), *conventions_here(project))
    project.config_path.unlink(missing_ok=True)
    project.config_path.write_text(proposal.as_toml())
    record_trust(project.config_path)
    return proposal
