"""Makes a checkout ready for commands, from the nearest template.

The base is checked out, installed into and built once, and kept as a template. Each checkout starts as an
exact copy of that, so it inherits the base's work and nothing of any candidate's.
"""

import contextlib
import itertools
import os
import re
import shutil
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from tiltyard.ecosystems import registry
from tiltyard.ecosystems.protocol import Ecosystem, Folders
from tiltyard.records.base import fingerprint
from tiltyard.records.contract import Contract, Rules
from tiltyard.referee.home import furnish, read_home_settings
from tiltyard.referee.prepared_checkout import PreparedCheckout, in_thread
from tiltyard.workspace import copies
from tiltyard.workspace.checkout import Checkout
from tiltyard.workspace.guard import new_scratch_folder
from tiltyard.workspace.patterns import generated_files, matches
from tiltyard.workspace.pool import CheckoutPool, Label, Slot, Template
from tiltyard.workspace.reaper import remove_tree
from tiltyard.workspace.sandbox import Mount, Sandbox
from tiltyard.workspace.toolchains import clean_environment
from tiltyard.workspace.trees import Trees

# Build caches hold absolute paths, so every checkout is seen at the same one, where the sandbox can move it.
_CONFINED_ROOT = Path("/tiltyard")
_MANY_FILES = 2000


@contextlib.asynccontextmanager
async def prepare_checkout(
    contract: Contract,
    tree: str | None = None,
    *,
    trees: Trees | None = None,
    import_roots: tuple[str, ...] = (),
    for_worker: bool = False,
    install_again: bool = False,
    renew_loans: bool = False,
) -> AsyncIterator[PreparedCheckout]:
    """A checkout of `tree`, which is one of `trees`; by default for the base. Raises `SetupError`."""
    root, held = new_scratch_folder(), contextlib.ExitStack()
    held.callback(remove_tree, root)
    try:
        bare = await in_thread(_bare_folder, contract, root)
        if contract.base is None:
            yield bare
        else:
            site = await in_thread(_Site, bare, trees or Trees(contract.base, root / "git"), for_worker, held)
            held.callback(bare.mend_users_environment)
            prepared = await site.checkout_for(tree or contract.base.tree, install_again, renew_loans)
            if for_worker and not prepared.confinement.enabled:
                prepared = await in_thread(prepared.with_stand_ins)
            yield replace(prepared, import_roots=import_roots)
    finally:
        await in_thread(held.close)


def _bare_folder(contract: Contract, root: Path) -> PreparedCheckout:
    folder, scratch = root / "work", root / "scratch"
    scratch.mkdir()
    sandbox = replace(Sandbox.of(contract.sandbox), room=root).allowing(writable=[scratch])
    if contract.base is None:
        folder.mkdir()
        sandbox = sandbox.allowing(writable=[folder])
    home = read_home_settings(root, contract.secret_names)
    env = clean_environment(secret=[*contract.secret_names, *home.for_setup.variables])
    return PreparedCheckout(contract, folder, scratch, sandbox, env, home)


class _Site:
    """The steps from the nearest template to one checkout."""

    def __init__(
        self, bare: PreparedCheckout, trees: Trees, for_worker: bool, held: contextlib.ExitStack
    ) -> None:
        self._bare, self._trees, self._for_worker, self._held = bare, trees, for_worker, held
        self._rules, self._repo = bare.contract.rules, Path(trees.base.repo)
        self._pool = CheckoutPool(self._repo)
        self._installers, self._builders = _split_setup(self._rules)
        listed = (source for pattern in self._rules.copies for source in self._repo.glob(pattern))
        unasked = (self._repo / path for path in bare.contract.local_files)
        self._to_copy = [source for source in (*listed, *unasked) if source.exists()]
        self._wanted = Label(terms=self._terms(), tree=trees.base.tree, copies=copies.state_of(self._to_copy))
        self._made_here: set[str] = set()
        self._has_made_template = False
        held.callback(self._tidy_pool)

    async def checkout_for(self, tree: str, install_again: bool, renew_loans: bool) -> PreparedCheckout:
        template = await in_thread(self._nearest_template)
        if template is None or template.label.key != self._wanted.key:
            template = await self._make_template(template)
        label = template.label
        await in_thread(self._lease, template)
        changes = await in_thread(self._move_to, tree, label)
        must_install = (
            install_again or label.installed is None or (self._installers and self._changes_inputs(changes))
        )
        if must_install:
            await in_thread(self._remove, label.installed or ())
        prepared = await in_thread(self._prepared, label, self._for_worker)
        if renew_loans:
            await in_thread(self._furnish)
        if commands := self._rules.setup if must_install else self._builders:
            self._made_here = set(await self._set_up(prepared, commands))
            self._checkout.provided |= self._made_here
            await in_thread(self._checkout.forget_edits)
        return replace(prepared, keep_builds=lambda: self._keep_builds(prepared, label))

    def _terms(self) -> str:
        """Where every gate is hidden, what the gates build is kept apart from what workers get."""
        is_all_hidden = bool(self._rules.gates) and not self._bare.contract.visible_gates
        tools = [
            os.path.realpath(shutil.which(name) or "/") for name in ("python3", "node") if self._installers
        ]
        audience = ("workers" if self._for_worker else "referee") if is_all_hidden else "all"
        setup = [self._installers, self._rules.setup_inputs, self._rules.copies]
        sandbox = self._bare.confinement
        # A template is built for one arrangement of paths.
        paths = sandbox.confinement if sandbox.enabled and not sandbox.moves_paths else sandbox.enabled
        return fingerprint([setup, tools, audience, paths])

    def _nearest_template(self) -> Template | None:
        def fitness(label: Label) -> int | None:
            return None if label.terms != self._wanted.terms else int(label.key == self._wanted.key)

        if template := self._pool.best_template(fitness):
            self._held.callback(template.close)
        return template

    async def _make_template(self, parent: Template | None) -> Template:
        """From that of another base, of which all that still holds is kept."""
        label = parent.label if parent else Label(terms="", tree="")
        await in_thread(self._lease, parent)
        differences = await in_thread(self._checkout.differences, self._wanted.tree)
        is_outdated = label.copies != self._wanted.copies or (
            self._installers and self._changes_inputs(differences)
        )
        if is_outdated:
            await in_thread(self._remove, [*label.copied, *(label.installed or ())])
            label = label.model_copy(update={"copied": (), "installed": ()})
        if len(await in_thread(self._move_to, self._wanted.tree, label, True)) > _MANY_FILES:
            await in_thread(self._checkout.outdate_files)
        prepared = await in_thread(self._prepared, label, False)
        await in_thread(self._furnish)
        if is_outdated:
            copied = await in_thread(self._copy_in, prepared)
            label = label.model_copy(update={"copied": copied, "installed": await self._install(prepared)})
        kept = label.model_copy(update=self._wanted.model_dump(include={"terms", "tree", "copies"}))
        template = await in_thread(self._freeze, kept, await in_thread(self._reset, lambda _: True))
        if parent:
            # Now it can be the slot for this very checkout.
            parent.close()
            await in_thread(self._pool.retire_needless)
        return template

    async def _install(self, prepared: PreparedCheckout) -> tuple[str, ...] | None:
        """An installer that also built the project, as a `prepare` script does, must run for every patch."""
        if not self._installers:
            return ()
        made, edited = (
            await self._set_up(prepared, self._installers),
            await in_thread(self._checkout.modified),
        )
        is_dependency = (
            matches(f"{path}/", generated_files()) or self._changes_inputs([path]) for path in made
        )
        if not edited and (self._rules.setup_inputs or all(is_dependency)):
            return tuple(made)
        await in_thread(self._remove, made)
        await in_thread(self._checkout.move_to, self._wanted.tree, edited)
        return None

    async def _set_up(self, prepared: PreparedCheckout, commands: tuple[str, ...]) -> list[str]:
        """Returns what the commands made."""
        before = set(await in_thread(self._checkout.untracked))
        await prepared.set_up(commands)
        return [path for path in await in_thread(self._checkout.untracked) if path not in before]

    def _lease(self, template: Template | None) -> None:
        self._slot: Slot = self._pool.lease(template)
        self._held.callback(self._slot.release)
        folder = self._slot.content / "work" / (self._repo.name or "project")
        self._checkout = Checkout(self._trees, folder, self._slot.content / "index")

    def _move_to(self, tree: str, label: Label, always: bool = False) -> dict[str, bool]:
        self._tree = tree
        changes = self._checkout.differences(tree) if always or tree != label.tree else {}
        if changes and label.tree:
            self._drop_outdated_builds(changes, label)
        if changes or always:
            self._checkout.move_to(tree, changes if label.tree else (), start=None if always else label.tree)
        return changes

    def _drop_outdated_builds(self, changes: Mapping[str, bool], label: Label) -> None:
        files = self._checkout.tracked()
        for ecosystem in registry.ecosystems_of(files):
            if any(ecosystem.outdates_builds(path, removed=removed) for path, removed in changes.items()):
                self._remove(
                    _untracked(ecosystem.build_folders(files), files)
                    - {*label.copied, *(label.installed or ())}
                )
            # An emptied folder that stayed for its cache could still be imported.
            self._remove(_beside((path for path, removed in changes.items() if removed), ecosystem.compiled))

    def _prepared(self, label: Label, for_worker: bool) -> PreparedCheckout:
        checkout, sandbox, content = self._checkout, self._bare.confinement, self._slot.content
        in_use, built = _layout(self._tree, checkout)
        (content / "caches").mkdir(exist_ok=True)
        if sandbox.moves_paths:
            moves = {
                checkout.path: _CONFINED_ROOT / "work" / checkout.path.name,
                content / "caches": _CONFINED_ROOT / "caches",
            }
            sandbox = sandbox.showing(
                Mount(source, target, is_writable=True) for source, target in moves.items()
            )
            # A worker's tools get the real path as well, since some of them run outside the sandbox.
            sandbox = sandbox.allowing(writable=[checkout.path] if for_worker else [])
        else:
            sandbox = sandbox.allowing(writable=[checkout.path, content / "caches"])
            self._settle_in(label)
        folders = Folders(
            builds=sandbox.seen_as(content / "caches/builds"),
            downloads=sandbox.seen_as(self._downloads()),
            installer_caches=None
            if sandbox.enabled or self._is_offline()
            else self._pool.root / "installers",
        )
        self._caches = [each.caches(folders, os.environ) for each in in_use]
        lent = [loan.source for each in self._caches for loan in each.loans]
        sandbox = sandbox.allowing(read_only=[*checkout.borrowed_folders, *lent]).hiding(
            [self._repo, self._pool.root.parent]
        )
        # Setup must install into the checkout, not into the environment that the user has activated.
        env = {name: value for name, value in self._bare.variables.items() if name != "VIRTUAL_ENV"}
        env |= {name: value for each in self._caches for name, value in each.variables.items()}
        if for_worker:
            # Cached bytecode is checked by size and whole seconds, which a quick edit can leave unchanged.
            env["PYTHONDONTWRITEBYTECODE"] = "1"
            if time.time() - (content / "index").stat().st_mtime < 2:
                self._remove(_beside(checkout.tracked(), registry.patterns("compiled")))
        checkout.provided = {*label.copied, *(label.installed or ()), *built}
        checkout.create_repository(for_worker=for_worker)
        return replace(
            self._bare,
            folder=checkout.path,
            confinement=sandbox,
            variables=env,
            checkout=checkout,
            build_folders=built,
        )

    def _settle_in(self, label: Label) -> None:
        """Each slot is seen at a path of its own, and what was made in another must not lead there."""
        checkout = self._checkout
        copies.relocate(
            (f"{self._slot.content}/{path}" for path in label.relocatable),
            self._pool.any_checkout,
            checkout.path,
        )
        bound = [
            path for path in checkout.tracked(*registry.patterns("bound_to_place")) if checkout.holds(path)
        ]
        with checkout.visibly_changing(bound):
            for path in bound:
                os.utime(checkout.path / path, follow_symlinks=False)

    def _downloads(self) -> Path:
        """Unconfined, they need one path for all slots, or every dependency would be compiled again."""
        return (
            self._slot.content / "caches/downloads"
            if self._bare.confinement.enabled
            else self._pool.root / "downloads"
        )

    def _is_offline(self) -> bool:
        """Then only the user's own caches have the packages."""
        commands = (*self._rules.setup, *(gate.command for gate in self._rules.gates), *os.environ)
        return "offline" in " ".join(commands).lower()

    def _furnish(self) -> None:
        furnish(self._caches, self._slot.content / "caches/builds", self._downloads())

    def _copy_in(self, prepared: PreparedCheckout) -> tuple[str, ...]:
        """Nothing in a copy leads back into the user's folder."""
        tracked, copied = set(self._checkout.tracked()), []
        for source in self._to_copy:
            path = str(source.relative_to(self._repo))
            if path not in tracked and self._checkout.holds(path):
                made = copies.copy_in(source, self._checkout.path / path)
                copies.relocate(made, copies.root_pattern(re.escape(str(self._repo))), prepared.place)
                copied.append(path)
        return tuple(copied)

    def _keep_builds(self, prepared: PreparedCheckout, label: Label) -> None:
        checkout, compiled = self._checkout, tuple(f"/{name}" for name in registry.patterns("compiled"))
        laid = {file.path for file in prepared.contract.hidden_files if (checkout.path / file.path).exists()}
        kept = {
            path
            for path in prepared.build_folders
            if not (path in self._made_here and matches(f"{path}/", generated_files()))
        }
        left = set(checkout.untracked() if kept else ()) - laid - checkout.provided
        if any(matches(path, registry.patterns("sources")) for path in left):
            # The build wrote sources outside its folders. Those will be gone, and it would not know.
            kept = set()
        # What was built from an edited file must look older than the file that takes its place again.
        edited = checkout.modified() if kept else []
        if edited or laid:
            self._drop_outdated_builds(dict.fromkeys([*edited, *laid], True), label)
        if edited:
            checkout.move_to(label.tree, edited)
        exact = {"caches", *(["index"] if edited else []), *map(self._in_slot, [*kept, *edited])}
        if differing := self._reset(lambda path: path in exact or path.endswith(compiled)):
            self._freeze(label, differing)

    def _reset(self, keep: Callable[[str], bool]) -> list[str]:
        remove_tree(self._checkout.path / ".git")
        return self._slot.reset(keep)

    def _freeze(self, label: Label, differing: list[str]) -> Template:
        self._has_made_template = True
        if not self._bare.confinement.moves_paths:
            files = dict.fromkeys([*label.relocatable, *differing])
            naming = (
                path
                for path in files
                if copies.names_its_project(f"{self._slot.content}/{path}", self._pool.any_checkout)
            )
            label = label.model_copy(update={"relocatable": tuple(naming)})
        template = self._slot.make_template(label)
        self._held.callback(template.close)
        return template

    def _tidy_pool(self) -> None:
        if self._has_made_template:
            self._pool.retire_needless()

    def _in_slot(self, path: str) -> str:
        return f"work/{self._checkout.path.name}/{path}"

    def _changes_inputs(self, paths: Iterable[str]) -> bool:
        inputs = (*registry.patterns("setup_inputs"), *self._rules.setup_inputs)
        return any(matches(path, inputs) for path in paths)

    def _remove(self, paths: Iterable[str]) -> None:
        for path in filter(self._checkout.holds, paths):
            remove_tree(self._checkout.path / path)


_layouts: dict[str, tuple[tuple[Ecosystem, ...], frozenset[str]]] = {}


def _layout(tree: str, checkout: Checkout) -> tuple[tuple[Ecosystem, ...], frozenset[str]]:
    """The ecosystems that a tree uses, and its build folders. Many checkouts are made of one base."""
    if tree in _layouts:
        return _layouts[tree]
    files = checkout.tracked()
    in_use = registry.ecosystems_of(files)
    layout = (
        in_use,
        frozenset(_untracked((folder for each in in_use for folder in each.build_folders(files)), files)),
    )
    return _layouts.setdefault(tree, layout) if tree == checkout.trees.base.tree else layout


def _split_setup(rules: Rules) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The leading commands that only install, and the rest, which may build from the source."""

    def only_installs(command: str) -> bool:
        steps = (step.strip() for step in command.split("&&"))
        return all(step.startswith("cd ") or registry.expression("installer").match(step) for step in steps)

    installers = rules.setup if rules.setup_inputs else tuple(itertools.takewhile(only_installs, rules.setup))
    return installers, rules.setup[len(installers) :]


def _beside(paths: Iterable[str], names: Iterable[str]) -> list[str]:
    folders = {path[: path.rfind("/") + 1] for path in paths}
    return [folder + name for name in names for folder in folders]


def _untracked(folders: Iterable[str], files: list[str]) -> set[str]:
    """A project may keep sources in a folder that is named like a build's."""
    tracked = "\0" + "\0".join(files) + "\0" if (folders := set(folders)) else ""
    return {folder for folder in folders if f"\0{folder}/" not in tracked and f"\0{folder}\0" not in tracked}
