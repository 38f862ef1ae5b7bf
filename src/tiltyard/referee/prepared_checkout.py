"""Runs commands in a checkout that is set up, warm and confined. `preparation.py` makes one."""

import asyncio
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from tiltyard.config.secrets import REDACTED, redact
from tiltyard.ecosystems.python import project_environment
from tiltyard.records.contract import Contract
from tiltyard.referee.home import HomeSettings
from tiltyard.referee.python_environment import make_stand_in, point_back, site_packages
from tiltyard.workspace.checkout import Checkout
from tiltyard.workspace.pool import CheckoutPool
from tiltyard.workspace.process import ProcessResult, run_process
from tiltyard.workspace.sandbox import Sandbox
from tiltyard.workspace.toolchains import paths_named_in, program_paths

SETUP_SECONDS = 1800
T = TypeVar("T")


class SetupError(Exception):
    def __init__(self, command: str, result: ProcessResult) -> None:
        ending = "timed out" if result.timed_out else f"exited with code {result.exit_code}"
        super().__init__(f"the setup command `{command}` {ending}")
        self.result = result


@dataclass(frozen=True)
class PreparedCheckout:
    contract: Contract
    folder: Path
    scratch: Path
    """Writable, and no part of a patch."""
    confinement: Sandbox
    variables: Mapping[str, str]
    home: HomeSettings
    checkout: Checkout | None = None
    """None for a text task."""
    import_roots: tuple[str, ...] = ()
    build_folders: frozenset[str] = frozenset()
    stand_ins: Mapping[Path, Path] = field(default_factory=dict)
    """For the user's virtual environments, those that an unconfined worker gets in their place."""
    keep_builds: Callable[[], None] = lambda: None
    """Make what has been built here the start for later checkouts of this base. It ends this one's use."""

    @property
    def place(self) -> Path:
        """The folder as its commands see it."""
        return self.confinement.seen_as(self.folder)

    @property
    def sandbox(self) -> Sandbox:
        return self._sandbox(is_setup=False)

    def environment(self, cwd: str | None = None) -> dict[str, str]:
        """For a command in that package, by default the first gate's."""
        env = {**self.variables, **self.home.for_others.variables}
        if self.contract.base is None:
            return env
        cwd = cwd or next((gate.cwd for gate in self.contract.rules.gates), ".")
        programs = [f"{self.confinement.seen_as(venv)}/bin" for venv in self._environments(cwd)]
        instead = {f"{venv}/bin": f"{stand_in}/bin" for venv, stand_in in self.stand_ins.items()}
        folders = (*programs, *env.get("PATH", os.defpath).split(os.pathsep))
        env["PATH"] = os.pathsep.join(instead.get(folder, folder) for folder in folders)
        roots = [
            *(str(self.place / root) for root in self.import_roots),
            self.moved(env.get("PYTHONPATH", "")),
        ]
        if any(roots):
            env["PYTHONPATH"] = os.pathsep.join(filter(None, roots))
        if not self.confinement.enabled and not project_environment(self.folder):
            # Nothing else stops Python from writing into the user's own environment.
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        return env

    async def run(
        self,
        command: str,
        *,
        timeout: float,
        cwd: str = ".",
        network: bool = True,
        env: Mapping[str, str] | None = None,
        stdin: str = "",
        is_setup: bool = False,
        mark: str | None = None,
    ) -> ProcessResult:
        """Run a setup, gate or benchmark command. Its output comes back merged, with secrets redacted."""
        command = self.localised(command, cwd)
        if not (self.folder / cwd).is_dir():
            return ProcessResult(1, f"There is no folder {cwd} to run in.", "", 0.0)
        granted = {name: os.environ[name] for name in self.contract.sandbox.env if name in os.environ}
        result = await run_process(
            command,
            cwd=self.folder / cwd,
            env={
                **self.environment(cwd),
                **(self.home.for_setup.variables if is_setup else {}),
                **granted,
                **(env or {}),
            },
            timeout=timeout,
            stdin=stdin,
            sandbox=replace(
                self._sandbox(is_setup).allowing(read_only=paths_named_in(command)), network=network
            ),
            merge_output=True,
            mark=mark,
        )
        return replace(result, stdout=self.redacted(result.output), stderr="")

    async def set_up(self, commands: tuple[str, ...]) -> None:
        bare = replace(self, import_roots=())
        for command in commands:
            if not (result := await bare.run(command, timeout=SETUP_SECONDS, is_setup=True)).ok:
                raise SetupError(command, result)

    def redacted(self, text: str) -> str:
        for secret in self.home.secrets:
            text = text.replace(secret, REDACTED)
        return redact(text, self.contract.secret_names)

    def with_stand_ins(self) -> "PreparedCheckout":
        """So that `pip install -e .` cannot point one of the user's environments at this checkout."""
        on_path = [Path(folder).parent for folder in os.get_exec_path(self.environment())]
        venvs = dict.fromkeys(
            venv
            for venv in on_path
            if (venv / "pyvenv.cfg").is_file() and not venv.is_relative_to(self.folder)
        )
        stand_ins = {venv: make_stand_in(venv, self.scratch / f"venv-{n}") for n, venv in enumerate(venvs)}
        return replace(self, stand_ins=stand_ins)

    def mend_users_environment(self) -> list[str]:
        """After unconfined commands, which can reach it by its full path. Returns what to tell the user."""
        if self.confinement.enabled or self.contract.base is None:
            return []
        repo = Path(self.contract.base.repo)
        return list(
            point_back(site_packages(repo, self.contract.rules), CheckoutPool(repo).any_checkout, repo)
        )

    def reading(self, *paths: Path) -> "PreparedCheckout":
        return replace(self, confinement=self.confinement.allowing(read_only=paths))

    def localised(self, command: str, cwd: str = ".") -> str:
        """Paths into the user's checkout lead into this one, but for the environment that it lacks."""
        if self.contract.base is None:
            return command
        command, venv = self.moved(command), project_environment(Path(self.contract.base.repo, cwd))
        if venv and not (self.folder / cwd / venv.name).exists():
            command = re.sub(
                rf"(?<![\w./-])(\./)?{re.escape(venv.name)}/",
                lambda found: _quoted(
                    f"{self.stand_ins.get(venv, venv)}/", after=found.string[: found.start()]
                ),
                command,
            )
        return command

    def moved(self, text: str) -> str:
        """With this checkout's path in place of the user's."""
        if self.contract.base is None:
            return text
        own_files = rf"(?<![\w./-]){re.escape(self.contract.base.repo)}(?![\w.-]|(/[\w.-]+)*/\.?venv\b)"
        return re.sub(own_files, lambda _: str(self.place), text)

    def _environments(self, *packages: str) -> Iterator[Path]:
        """Python's virtual ones: the checkout's own, and then the user's."""
        roots = (self.folder, Path(self.contract.base.repo)) if self.contract.base else ()
        folders = dict.fromkeys(root / package for root in roots for package in (*packages, "."))
        return filter(None, map(project_environment, folders))

    def _sandbox(self, is_setup: bool) -> Sandbox:
        access = self.home.for_setup if is_setup else self.home.for_others
        venvs = list(self._environments(*(gate.cwd for gate in self.contract.rules.gates)))
        needed = (
            *venvs,
            *(path for venv in venvs for path in program_paths(venv / "bin/python", Path.home())),
        )
        outside = [path for path in needed if not path.is_relative_to(self.folder)]
        return self.confinement.allowing(read_only=[*outside, *access.readable]).showing(access.mounts)


def _quoted(path: str, *, after: str) -> str:
    """As one word of a shell command, in whatever quotes the text before it has left open."""
    rest = re.sub(r"""^(\\.|'[^']*'|"(\\.|[^"\\])*"|[^'"\\])*""", "", after, flags=re.DOTALL)
    word, open_quote = shlex.quote(path), rest[:1]
    return path if word == path else f"{open_quote}{word}{open_quote}"


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """A cancellation waits for it, so that nothing is still writing to a folder that has been handed back."""
    future = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise
