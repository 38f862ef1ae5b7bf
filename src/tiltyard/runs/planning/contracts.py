"""Freezing a contract from options and settings."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import cast

from tiltyard.config.options import BenchOptions, RunOptions
from tiltyard.config.project import Project
from tiltyard.config.settings import Settings
from tiltyard.ecosystems import registry
from tiltyard.ecosystems.protocol import Conventions
from tiltyard.ecosystems.registry import detect_conventions
from tiltyard.errors import UsageError
from tiltyard.measuring.harness import Harness, find_harness
from tiltyard.measuring.terms import make_benchmark
from tiltyard.records.base import printable
from tiltyard.records.contract import Contract, Gate, HiddenFile, Rules, SandboxSettings, Snapshot, in_folder
from tiltyard.records.measuring import BenchmarkGate, Require
from tiltyard.records.proof import LEVELS, Level
from tiltyard.workers.agents.settings import trusted_hooks
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.patterns import check_patterns, generated_files, matches
from tiltyard.workspace.sandbox import choose_backend
from tiltyard.workspace.snapshot import ignored_paths
from tiltyard.workspace.trees import Trees

HIDDEN_GATES_NAME = "gates.txt"
LARGEST_HIDDEN_BYTES = 16 << 20
_WORD = re.compile(r"(?<![\w./$-])\.?\w[\w./-]*|(?<![\w./])\.\.?/[\w./-]*")


def freeze_contract(
    project: Project, settings: Settings, options: RunOptions, base: Snapshot | None
) -> Contract:
    folder = _hidden_folder(project, settings, options)
    files = _read_hidden_files(folder) if folder else {}
    listed = (
        files.pop(HIDDEN_GATES_NAME).content.decode("utf-8-sig", "replace")
        if HIDDEN_GATES_NAME in files
        else ""
    )
    hidden_gates = [line.strip() for line in listed.splitlines() if line.strip()[:1] not in ("", "#")]
    ignored = ignored_paths(project.root) if base else []
    return Contract(
        base=base,
        rules=_rules(project, settings, options, hidden_gates, for_patch=base is not None),
        local_files=tuple(path for path in ignored if matches(path, registry.patterns("local_files"))),
        hidden_files=tuple(files.values()),
        sandbox=_sandbox(project, settings.sandbox, options, folder),
        secret_names=(
            *settings.models.key_names,
            *settings.judge.env,
            *(name for one in settings.workers.values() for name in one.env),
        ),
        trusted_hooks=trusted_hooks(project.root, trust=options.trust) if project.is_repo else {},
        timeout=settings.overridden_by(options).run.timeout,
        require=checked_level(options.require) or (settings.referee.require if base else None),
    )


def checked_level(name: str | None) -> Level | None:
    level = name and name.strip().lower().replace("-", "_")
    if level is not None and level not in LEVELS:
        fix = f"Use one of: {', '.join(reversed(LEVELS))}."
        raise UsageError("bad_level", f"There is no level of proof called {name!r}.", fix)
    return level


def _rules(
    project: Project,
    settings: Settings,
    options: RunOptions,
    hidden_gates: list[str],
    *,
    for_patch: bool,
) -> Rules:
    configured = settings.referee if for_patch else Rules()
    given = (
        _gate(gate, cwd=folder_for(project, gate) if for_patch and isinstance(gate, str) else ".")
        for gate in options.gates
    )
    gates = list(given) or list(configured.gates)
    cwd = gates[0].cwd if options.gates and project.package == gates[0].cwd else "."
    gates += [_gate(command, hidden=True) for command in hidden_gates]
    gates += [_gate(command, hidden=True, cwd=cwd) for command in options.hidden_gates]
    copies = (*configured.copies, *(from_the_root(project, path) for path in options.copies))
    setup = tuple(in_folder(command, folder_for(project, command)) for command in options.setup)

    def patterns(given: Sequence[str]) -> tuple[str, ...]:
        return tuple(from_the_root(project, pattern).removeprefix(str(project.root)) for pattern in given)

    rules = Rules(
        gates=tuple(gates),
        setup=setup or configured.setup,
        setup_inputs=configured.setup_inputs,
        copies=copies,
        protect=(*configured.protect, *patterns(options.protect)),
        guard=configured.guard,
        allow=(*configured.allow, *patterns(options.allow)),
        public_api=configured.public_api,
        known_failures=(*configured.known_failures, *options.known_failures),
    )
    check_rules(rules)
    return rules


def check_rules(rules: Rules) -> None:
    """What would otherwise go wrong only once a worker had been paid."""
    scopes = (pattern for gate in rules.gates for pattern in gate.paths)
    check_patterns(
        (*rules.protect, *rules.allow, *rules.guard, *rules.public_api, *rules.setup_inputs, *scopes)
    )
    for text in (*rules.setup, *rules.copies, *rules.known_failures):
        _require_text(text)
    for path in (*rules.copies, *(gate.cwd for gate in rules.gates)):
        if not path or path.startswith("/") or ".." in PurePosixPath(path).parts:
            fix = "Give a path from the repository's root, such as `packages/web`."
            raise UsageError("bad_path", f"{path!r} is not inside the repository.", fix)
    for glob in (*rules.copies, *(gate.junit for gate in rules.gates if gate.junit)):
        parts = PurePosixPath(glob).parts
        if not parts or any("**" in part and part != "**" for part in parts):
            fix = "Name a file or a folder. `*` matches within a name, and `**/` any folders."
            raise UsageError("bad_path", f"{glob!r} is not a path or a glob.", fix)


def _require_text(text: str) -> None:
    if printable(text) != text:
        raise UsageError("bad_text", f"`{printable(text)}` is not UTF-8 text.", "Write it in UTF-8.")


def _gate(gate: str | Gate, *, hidden: bool = False, cwd: str = ".") -> Gate:
    if isinstance(gate, Gate):
        return gate
    if not isinstance(gate, str) or not gate.strip():
        raise UsageError("bad_gate", f"{gate!r} is not a gate.", "Give a command, such as `pytest -q`.")
    _require_text(gate)
    return Gate(command=gate, hidden=hidden, cwd=cwd)


def _sandbox(
    project: Project, configured: SandboxSettings, options: RunOptions, hidden_folder: Path | None
) -> SandboxSettings:
    def absolute(paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(os.path.normpath(project.root / _expanded(path)) for path in paths)

    out_of_sight = [str(path) for path in (project.state_path, hidden_folder) if path]
    settings = SandboxSettings(
        backend=configured.backend,
        hosts=configured.hosts,
        enabled=configured.enabled and options.sandbox,
        read_only=absolute(configured.read_only),
        writable=absolute(configured.writable),
        hidden=(*absolute(configured.hidden), *out_of_sight),
        env=configured.env,
    )
    choose_backend(settings)
    return settings


def _expanded(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 - Path.expanduser raises for an unknown user


def _hidden_folder(project: Project, settings: Settings, options: RunOptions) -> Path | None:
    if not (given := options.hidden_files or settings.referee.hidden_files):
        return None
    folder = ((Path.cwd() if options.hidden_files else project.root) / _expanded(given)).resolve()
    if not folder.is_dir() or (project.is_repo and folder.is_relative_to(project.root)):
        problem = (
            "is inside the repository, where workers would see it" if folder.is_dir() else "is not a folder"
        )
        fix = "Keep the hidden files in a folder outside the repository."
        raise UsageError("bad_hidden_files", f"{folder} {problem}.", fix)
    return folder


def _read_hidden_files(folder: Path) -> dict[str, HiddenFile]:
    files, size = {}, 0
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.is_file() and not matches(name, (*generated_files(), ".git/")):
            if (size := size + path.stat().st_size) > LARGEST_HIDDEN_BYTES:
                message = f"The hidden files in {folder} come to more than {LARGEST_HIDDEN_BYTES >> 20} MiB."
                raise UsageError("bad_hidden_files", message, "Mount large data with `sandbox.read_only`.")
            files[name] = HiddenFile(
                path=name, content=path.read_bytes(), executable=os.access(path, os.X_OK)
            )
    return files


def folder_for(project: Project, command: str) -> str:
    """The package, if the command would work there. One that was written for the root still runs there."""
    if project.package == ".":
        return "."
    here = project.root / project.package
    needed = [*_WORD.findall(command), *(["Makefile"] if re.match(r"make\b(?!.* -C)", command) else [])]
    in_package, in_root = (
        {word for word in needed if _exists(folder, word)} for folder in (here, project.root)
    )
    if in_package - in_root or in_root - in_package:
        return "." if in_root - in_package and not in_package - in_root else project.package
    return project.package if in_package or is_package(here) else "."


def from_the_root(project: Project, path: str) -> str:
    """A path that is only in the package means that one."""
    is_local = _exists(project.root / project.package, path) and not _exists(project.root, path)
    return os.path.normpath(f"{project.package}/{path}") + "/" * path.endswith("/") if is_local else path


def conventions_here(project: Project, copies: Iterable[str] = ()) -> tuple[Conventions, str]:
    """Those of the package in which the command was typed, and that package's folder."""
    cwd = project.package if is_package(project.root / project.package) else "."
    ignored = {project.root / path for path in ignored_paths(project.root)}
    return detect_conventions(project.root / cwd, copies, ignored), cwd


def is_package(folder: Path) -> bool:
    """It has tests of its own to run, and is not merely the folder that holds them."""
    return folder.name not in ("test", "tests") and bool(detect_conventions(folder).gates)


def _exists(folder: Path, path: str) -> bool:
    return os.path.lexists(folder / path)


def with_bench_gate(contract: Contract, options: BenchOptions, require: str, task: str) -> Contract:
    gate = BenchmarkGate(benchmark=make_benchmark(options), require=cast(Require, require))
    protected, _ = protect_benchmark(contract, options.commands, task)
    return protected.model_copy(update={"bench": gate})


def protect_benchmark(contract: Contract, commands: Sequence[str], task: str) -> tuple[Contract, Harness]:
    """The contract with the benchmark's own files among its protected paths."""
    if contract.base is None:
        raise UsageError(
            "bad_benchmark", "A text task has no code to measure.", "Leave out --bench or --text."
        )
    with scratch_folder() as folder:
        trees = Trees(contract.base, folder / "git")
        harness = find_harness(trees, contract.base.tree, commands, contract.rules, task)
    protect = tuple(dict.fromkeys([*contract.rules.protect, *harness.patterns]))
    return contract.model_copy(
        update={"rules": contract.rules.model_copy(update={"protect": protect})}
    ), harness
