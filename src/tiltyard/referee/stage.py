"""A stage: a fresh checkout that has been set up, and the confinement of the commands that run in it."""

import asyncio
import contextlib
import os
import re
import shlex
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tiltyard.config.secrets import redact
from tiltyard.records.contract import Contract
from tiltyard.referee import setup_cache
from tiltyard.referee.installed_project import project_environment
from tiltyard.workspace.checkout import Checkout
from tiltyard.workspace.environment import clean_environment
from tiltyard.workspace.guard import new_scratch_folder
from tiltyard.workspace.process import ProcessResult, run_process
from tiltyard.workspace.reaper import remove_tree
from tiltyard.workspace.sandbox import Sandbox
from tiltyard.workspace.toolchains import paths_named_in
from tiltyard.workspace.trees import Trees

SETUP_SECONDS = 1800


class SetupError(Exception):
    def __init__(self, command: str, result: ProcessResult) -> None:
        ending = "timed out" if result.timed_out else f"exited with code {result.exit_code}"
        super().__init__(f"the setup command `{command}` {ending}")
        self.log = result.output


@dataclass(frozen=True)
class Stage:
    contract: Contract
    folder: Path
    scratch: Path
    """Writable, and no part of a patch."""
    sandbox: Sandbox
    env: Mapping[str, str]
    checkout: Checkout | None = None
    """None for a text task."""

    async def run(
        self,
        command: str,
        *,
        timeout: float,
        cwd: str = ".",
        network: bool = True,
        env: Mapping[str, str] | None = None,
        stdin: str = "",
    ) -> ProcessResult:
        """Run a setup, gate or benchmark command. Its output comes back merged, with secrets redacted."""
        command = self.localised(command)
        sandbox = self.sandbox.allowing(
            read_only=paths_named_in(command), writable=[self.folder, self.scratch]
        )
        if not (self.folder / cwd).is_dir():
            return ProcessResult(1, f"There is no folder {cwd} to run in.", "", 0.0)
        granted = {name: os.environ[name] for name in self.contract.sandbox.env if name in os.environ}
        result = await run_process(
            command,
            cwd=self.folder / cwd,
            env={**self.env, **granted, **(env or {})},
            timeout=timeout,
            stdin=stdin,
            sandbox=replace(sandbox, network=network),
            merge_output=True,
        )
        return replace(result, stdout=redact(result.output, self.contract.secret_names), stderr="")

    def reading(self, *paths: Path) -> "Stage":
        return replace(self, sandbox=self.sandbox.allowing(read_only=paths))

    def localised(self, command: str) -> str:
        """Paths into the user's checkout lead into this one, but for the environment that it lacks."""
        if self.contract.base is None:
            return command
        repo, command = Path(self.contract.base.repo), self.moved(command)
        if (venv := project_environment(repo)) and not (self.folder / venv.name).exists():
            command = re.sub(
                rf"(?<![\w./-])(\./)?{re.escape(venv.name)}/",
                lambda found: _quoted(f"{venv}/", after=found.string[: found.start()]),
                command,
            )
        return command

    def moved(self, text: str) -> str:
        """With this checkout's path in place of the user's."""
        if self.contract.base is None:
            return text
        own_files = rf"(?<![\w./-]){re.escape(self.contract.base.repo)}(?![\w.-]|/\.?venv\b)"
        return re.sub(own_files, lambda _: str(self.folder), text)


def _quoted(path: str, *, after: str) -> str:
    """As one word of a shell command, in whatever quotes the text before it has left open."""
    rest = re.sub(r"""^(\\.|'[^']*'|"(\\.|[^"\\])*"|[^'"\\])*""", "", after, flags=re.DOTALL)
    word, open_quote = shlex.quote(path), rest[:1]
    return path if word == path else f"{open_quote}{word}{open_quote}"


@contextlib.asynccontextmanager
async def open_stage(
    contract: Contract,
    tree: str | None = None,
    *,
    trees: Trees | None = None,
    import_roots: tuple[str, ...] = (),
) -> AsyncIterator[Stage]:
    """A stage for `tree`, which is one of `trees`; by default for the base. Raises `SetupError`."""
    root = new_scratch_folder()
    try:
        stage = await asyncio.to_thread(_lay_out, contract, tree, trees, root)
        if stage.checkout:
            await _set_up(stage, stage.checkout)
        yield _with_project_paths(stage, import_roots)
    finally:
        await asyncio.shield(asyncio.to_thread(remove_tree, root))


def _lay_out(contract: Contract, tree: str | None, trees: Trees | None, root: Path) -> Stage:
    settings, scratch = contract.sandbox, root / "scratch"
    scratch.mkdir()
    sandbox = Sandbox.if_available(settings.enabled).hiding(map(Path, settings.hidden))
    sandbox = sandbox.allowing(read_only=map(Path, settings.read_only), writable=map(Path, settings.writable))
    # Cached bytecode is checked by size and whole seconds, which a quick edit can leave unchanged.
    env = clean_environment(secret=contract.secret_names) | {"PYTHONDONTWRITEBYTECODE": "1"}
    if contract.base is None:
        (root / "work").mkdir()
        return Stage(contract, root / "work", scratch, sandbox, env)
    repo, trees = Path(contract.base.repo), trees or Trees(contract.base, root / "git")
    checkout = Checkout(trees, tree or contract.base.tree, root / "work" / (repo.name or "project"))
    for pattern in contract.rules.copies:
        for source in repo.glob(pattern):
            checkout.copy_in(repo, str(source.relative_to(repo)))
    readable = [*checkout.borrowed_folders, *filter(None, [project_environment(repo)])]
    sandbox = sandbox.allowing(read_only=readable).hiding([repo])
    # Setup must install into the checkout, not into the environment that the user has activated.
    env.pop("VIRTUAL_ENV", None)
    return Stage(contract, checkout.path, scratch, sandbox, env, checkout)


async def _set_up(stage: Stage, checkout: Checkout) -> None:
    rules = stage.contract.rules
    if not rules.setup:
        return
    entry = await asyncio.to_thread(setup_cache.cache_entry, checkout, rules)
    if entry and entry.is_dir():
        await asyncio.to_thread(setup_cache.restore, entry, checkout)
        return
    for command in rules.setup:
        result = await _with_project_paths(stage, ()).run(command, timeout=SETUP_SECONDS)
        if not result.ok:
            raise SetupError(command, result)
    made = [path for path in await asyncio.to_thread(checkout.untracked) if path not in checkout.provided]
    checkout.provided.update(made)
    # Only the base fills the cache: a candidate's install scripts could poison it.
    if entry and checkout.tree == checkout.trees.base.tree:
        await asyncio.to_thread(setup_cache.store, entry, checkout, made, rules)
    await asyncio.to_thread(checkout.forget_edits)


def _with_project_paths(stage: Stage, import_roots: tuple[str, ...]) -> Stage:
    if stage.contract.base is None:
        return stage
    env = dict(stage.env)
    if venv := project_environment(stage.folder) or project_environment(Path(stage.contract.base.repo)):
        env["PATH"] = f"{venv}/bin{os.pathsep}{env.get('PATH', os.defpath)}"
    roots = [*(str(stage.folder / root) for root in import_roots), stage.moved(env.get("PYTHONPATH", ""))]
    if any(roots):
        env["PYTHONPATH"] = os.pathsep.join(filter(None, roots))
    return replace(stage, env=env)
