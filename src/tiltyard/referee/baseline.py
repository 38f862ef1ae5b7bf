"""The gates on the unchanged base: what they can show, before anything is spent."""

import asyncio
import posixpath
import re
import subprocess
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from tiltyard.ecosystems import registry
from tiltyard.records.base import Artifacts, printable
from tiltyard.records.contract import Contract, Gate, Goal, Rules, Snapshot
from tiltyard.records.evidence import WHOLE_BUILD, BaseGate, Baseline
from tiltyard.records.words import clipped, counted, listed
from tiltyard.referee import blame
from tiltyard.referee.gates import GateRun, run_gate, tests_run
from tiltyard.referee.neighbours import Neighbours
from tiltyard.referee.preparation import prepare_checkout
from tiltyard.referee.prepared_checkout import PreparedCheckout, SetupError, in_thread
from tiltyard.referee.python_environment import arrange_imports
from tiltyard.referee.weighing import FAILING, Standard, having, is_known_failure
from tiltyard.workspace.git import Git
from tiltyard.workspace.patterns import generated_files, matches
from tiltyard.workspace.snapshot import ignored_paths

_ONLY_EXIT_CODE = (
    "Only the exit code of {} is known. "
    "If it runs tests, a skipped one would go unnoticed: have it write JUnit XML to $TILTYARD_JUNIT."
)
_SHOWN_CHARACTERS = 1500
_NOT_FOUND = 127
_LONE_SCRIPT = re.compile(r"\s*([\w.-]*/[\w./-]+)[^;&|<>`$\n]*")
_LATER_PROGRAM = re.compile(r"&&\s*([A-Za-z][\w.+-]*)(?=\s|$)")
_MAY_PROVIDE_PROGRAMS = re.compile(r"""PATH=|(^|[;&]\s*)(\.|source|eval|alias) |\(\)|install|["']""")
_PORT_IN_USE = re.compile(r"[Aa]ddress already in use|EADDRINUSE|AddrInUse")
_COMPLAINT = re.compile(
    r"^.*(No module named|cannot import|Cannot find (module|package)|couldn't read|file not found for module"
    r"|no matching files).*",
    re.MULTILINE,
)
_WANTS_HISTORY = re.compile(
    r"No (names found|tags can describe)|unknown revision or path|git\W{1,4}describe.*(non-zero|failed)"
)
_OWN_NAME = re.compile(r"""^\W*name["']?\s*[=:].*""", re.MULTILINE)


class _CannotRunError(Exception):
    def __init__(self, run: GateRun, cause: str) -> None:
        super().__init__(run.setup_failure or f"the gate `{run.gate.command}` cannot run: {cause}")
        self.output = clipped(run.process.output.strip(), _SHOWN_CHARACTERS)
        self.is_setup = bool(run.setup_failure)


async def take_baseline(
    contract: Contract, files: Artifacts, goal: Goal, earlier: Sequence[BaseGate] = ()
) -> Baseline:
    """`earlier` is what the gates did when this contract was last tried."""
    if contract.base is None:
        return Baseline()
    imports = await asyncio.to_thread(arrange_imports, Path(contract.base.repo), contract.rules)
    if imports.problem and not contract.rules.setup:
        return Baseline(invalid=imports.problem)
    try:
        return await _Survey(contract, imports.roots, files, goal).baseline(earlier)
    except _CannotRunError as error:
        return Baseline(
            cannot_run=printable(str(error)), output=error.output, has_setup_failed=error.is_setup
        )


class _Survey:
    def __init__(
        self, contract: Contract, import_roots: tuple[str, ...], files: Artifacts, goal: Goal
    ) -> None:
        self._contract, self._import_roots, self._files, self._goal = contract, import_roots, files, goal
        self._rules, self._gates = contract.rules, contract.rules.gates
        self._order = sorted(range(len(self._gates)), key=lambda index: self._gates[index].hidden)
        self._builders: list[int] = []

    async def baseline(self, earlier: Sequence[BaseGate]) -> Baseline:
        first = await self._run_all()
        gates: dict[int, BaseGate] = {}
        notes: list[str] = []
        for index in self._order:
            steady = await blame.settle_base(
                first[index],
                partial(self._run_again, index),
                Standard(self._rules),
                earlier[index] if earlier else None,
            )
            gates[index] = await self._record(index, steady)
            if gates[index].shows_need:
                notes.append(_describe_need(steady.run, gates[index], self._rules))
        ordered = tuple(gates[index] for index in sorted(gates))
        baseline = Baseline(gates=ordered, import_roots=self._import_roots)
        if self._contract.is_weak(baseline):
            notes.insert(0, f"{_why_weak(ordered)}: a weak gate, which cannot show that the task is done.")
        return baseline.model_copy(update={"notes": (*notes, *caveats(ordered))})

    async def _run_all(self) -> dict[int, GateRun]:
        """What the gates build is kept for every attempt, but a worker must not see a hidden gate's."""
        visible = [index for index in self._order if not self._gates[index].hidden]
        runs = await self._run_and_keep(visible or self._order)
        for index in self._order[len(runs) :]:
            runs[index] = await self._run_again(index, Neighbours.ANYONE)
        return runs

    async def _run_and_keep(self, indices: Sequence[int], is_second_try: bool = False) -> dict[int, GateRun]:
        try:
            async with prepare_checkout(
                self._contract, import_roots=self._import_roots, renew_loans=True
            ) as prepared:
                runs = {index: await self._run(prepared, index, Neighbours.ANYONE) for index in indices}
                # What was cut short may have left a cache half written.
                if not any(map(blame.seems_starved, runs.values())):
                    await in_thread(prepared.keep_builds)
                return runs
        except SetupError as error:
            if is_second_try:
                raise _CannotRunError(
                    GateRun.stopped_by(error, Gate(command="setup"), Neighbours.ANYONE), ""
                ) from error
        return await self._run_and_keep(indices, is_second_try=True)

    async def _run_again(self, index: int, company: Neighbours, gate: Gate | None = None) -> GateRun:
        try:
            async with prepare_checkout(self._contract, import_roots=self._import_roots) as prepared:
                for earlier in self._order[: self._order.index(index)]:
                    if earlier in self._builders:
                        await run_gate(prepared, self._gates[earlier], company=company)
                return await self._run(prepared, index, company, gate)
        except SetupError as error:
            return GateRun.stopped_by(error, self._gates[index], company)

    async def _run(
        self, prepared: PreparedCheckout, index: int, company: Neighbours, gate: Gate | None = None
    ) -> GateRun:
        before = await self._products(prepared)
        run = await run_gate(prepared, gate or self._gates[index], fixed_ports=None, company=company)
        after = await self._products(prepared)
        # A build folder may be there from an earlier run, and only have been brought up to date.
        has_built = after != before or prepared.build_folders.intersection(after)
        if has_built and index not in self._builders:
            self._builders.append(index)
        if not run.process.ok and (missing := await _missing_later_program(prepared, run.gate)):
            raise _CannotRunError(run, f"the program `{missing}` was not found")
        return run

    async def _products(self, prepared: PreparedCheckout) -> list[str]:
        """The files that a later gate could need."""
        if prepared.checkout is None or len(self._gates) < 2:
            return []
        return [
            path
            for path in await in_thread(prepared.checkout.untracked)
            if not matches(f"{path}/", generated_files())
        ]

    async def _record(self, index: int, steady: blame.Steady) -> BaseGate:
        run = steady.run
        cause, name = blame.obstacle(run) or (None, "")
        is_awaited = "." in name and self._goal.mentions(posixpath.basename(name.partition("::")[0]))
        if problem := (None if is_awaited else cause) or await self._why_unable(index, steady):
            raise _CannotRunError(run, problem)
        unwritten = await in_thread(unwritten_tests, run, self._contract, self._goal)
        outcomes = {test: outcome for test, outcome in (run.outcomes or {}).items() if test not in unwritten}
        return BaseGate(
            result=Standard(self._rules).weigh(run).result(self._files),
            outcomes=None if run.outcomes is None else outcomes,
            tests_run=tests_run(run.process.output) if run.outcomes is None else None,
            leaves_files=index in self._builders,
            flaky=steady.flaky,
            is_unsteady=steady.is_unsteady,
            failures=steady.failures,
            last_words=steady.last_words,
            test_files=tuple(sorted(run.report.files if run.report else ())),
            rewrites=steady.rewrites,
            ports=steady.ports,
            times_failed=steady.times_failed,
            awaits_tests=is_awaited or bool(unwritten and unwritten == having(run.outcomes, *FAILING)),
        )

    async def _why_unable(self, index: int, steady: blame.Steady) -> str | None:
        run, process = steady.run, steady.run.process
        if (
            run.setup_failure
            or run.was_disk_full
            or (process.exit_code and process.output.startswith("bwrap: "))
        ):
            return f"it {blame.disturbance(run, None)}"
        if process.ok:
            return None
        if absent := await in_thread(absent_part, run, self._contract, self._goal):
            return absent
        if _PORT_IN_USE.search(process.output) and not steady.ports and await self._is_port_held(index, run):
            return "another program holds a port that it listens on. Stop that, or set `network = false`"
        if run.outcomes:
            return None
        # A missing `./script` in a longer command is not refused: writing it may be the task.
        if process.exit_code == _NOT_FOUND and (script := _LONE_SCRIPT.fullmatch(run.gate.command)):
            return f"`{script[1]}` was not found" if f"{script[1]}: " in process.output else None
        parsed = subprocess.run(["/bin/sh", "-n", "-c", run.gate.command], capture_output=True, check=False)
        return parsed.stderr.decode(errors="replace").strip() if parsed.returncode else None

    async def _is_port_held(self, index: int, run: GateRun) -> bool:
        """Then the complaint ends on a network of its own. If not, it is the bug."""
        apart = await self._run_again(
            index, Neighbours.ANYONE, run.gate.model_copy(update={"network": False})
        )
        return not _PORT_IN_USE.search(apart.process.output)


async def _missing_later_program(prepared: PreparedCheckout, gate: Gate) -> str | None:
    """The base's failure stops the gate before it gets there, so only a right patch would find out."""
    names = [] if _MAY_PROVIDE_PROGRAMS.search(gate.command) else _LATER_PROGRAM.findall(gate.command)
    if not names:
        return None
    asking = "; ".join(f"command -v {name} >/dev/null || echo missing {name}" for name in names)
    found = re.search(
        r"^missing (\S+)",
        (await prepared.run(asking, timeout=gate.timeout, cwd=gate.cwd)).output,
        re.MULTILINE,
    )
    return found[1] if found else None


def _why_weak(gates: Sequence[BaseGate]) -> str:
    if any(gate.result.check != "pass" for gate in gates):
        return "The base has no test to run"
    if any(gate.flaky or gate.is_unsteady for gate in gates):
        return "Nothing fails on the base but by chance"
    return "Every gate already passes on the base" if gates else "There is no gate"


def _describe_need(run: GateRun, gate: BaseGate, rules: Rules) -> str:
    failing = [test for test, outcome in (gate.outcomes or {}).items() if outcome in FAILING]
    failing = [test for test in failing if not is_known_failure(test, rules.known_failures)]
    note = f"On the base, `{run.gate.command}` "
    if failing and failing != [WHOLE_BUILD]:
        note += f"already fails {counted(len(failing), 'test')}: {listed(failing, 400)}."
    else:
        note += f"{gate.result.reason}."
    if len(failing) > 1:
        note += " All must pass; name any that are unrelated to the task with --known-failure."
    if missing := missing_modules(run):
        note += (
            f" It cannot import {missing[0]}. If that is a dependency, the failure is "
            "unrelated to the task: provide it with --setup or --copy."
        )
    if _PORT_IN_USE.search(run.process.output):
        note += " It finds a port in use. If another program holds that, stop it first."
    return note


def caveats(gates: Sequence[BaseGate]) -> Iterator[str]:
    """What limits the evidence that these gates can give."""
    for gate in gates:
        if gate.flaky:
            tests = counted(len(gate.flaky), "hidden test") if gate.result.hidden else listed(gate.flaky, 400)
            yield f"Flaky on the base, so neither proof nor a veto: {tests}."
        if gate.is_unsteady:
            yield f"On the base, {_name(gate)} fails now and then."
        if ports := listed([*map(str, gate.ports)]):
            yield f"The runs of {_name(gate)} take turns, since it listens on port {ports}."
    if blind := dict.fromkeys(_name(gate) for gate in gates if gate.outcomes is None):
        yield _ONLY_EXIT_CODE.format(listed([*blind]))


def _name(gate: BaseGate) -> str:
    return "a hidden gate" if gate.result.hidden else f"`{gate.result.command}`"


def missing_modules(run: GateRun) -> list[str]:
    found = (name for each in registry.ecosystems() for name in each.missing_modules(run.process.output))
    return list(dict.fromkeys(found))


def absent_part(run: GateRun, contract: Contract, goal: Goal) -> str | None:
    """What the user has and the checkout lacks. Any other module may be one that the task is to write."""
    if contract.base and contract.base.left_history_behind and _wants_history(run, contract):
        return (
            "it needs git's tags or history, which were pruned, or not sent to a cluster. Start a local run"
        )
    unloadable = having(run.outcomes, "unloadable")
    is_blocked = any(not is_known_failure(test, contract.rules.known_failures) for test in unloadable)
    if contract.base is None or (run.ran_a_test and not is_blocked):
        return None
    names = [name for name in missing_modules(run) if not goal.mentions(name)]
    if names and (package := next(_declared(names, contract.base, run.gate.cwd), None)):
        return f"{package}, which the project depends on, is not installed"
    complaints = "\n".join(line[0] for line in _COMPLAINT.finditer(run.process.output))
    for path in ignored_paths(Path(contract.base.repo)) if complaints else ():
        stem = Path(path).name.partition(".")[0]
        if (
            stem
            and re.search(rf"""[./'"`]{re.escape(stem)}[./'"`]""", complaints)
            and not _is_provided(path, contract)
        ):
            return f"it needs {path}, which git ignores. Pass `--copy {path.rstrip('/')}`"
    return None


def unwritten_tests(run: GateRun, contract: Contract, goal: Goal) -> set[str]:
    """The files that the task is to write, where a runner reports each as a test that cannot load."""
    files = (
        test
        for test in having(run.outcomes, "unloadable")
        if matches(test, registry.patterns("test_modules"))
    )
    named = [test for test in files if goal.mentions(posixpath.basename(test))]
    if not named or contract.base is None:
        return set()
    paths = Git.private(Path(contract.base.store)).paths(
        "ls-tree", "-r", "-z", "--name-only", contract.base.tree
    )
    return {test for test in named if not any(path.endswith(test) for path in paths)}


def _wants_history(run: GateRun, contract: Contract) -> bool:
    failing = having(run.outcomes, *FAILING)
    is_excused = failing and all(is_known_failure(test, contract.rules.known_failures) for test in failing)
    return not is_excused and _WANTS_HISTORY.search(run.process.output) is not None


def _declared(names: list[str], base: Snapshot, cwd: str) -> Iterator[str]:
    git = Git.private(Path(base.store))
    paths = git.paths("ls-tree", "-r", "-z", "--name-only", base.tree)
    near = (
        path for path in paths if posixpath.dirname(path) in ("", cwd, "requirements") and "lock" not in path
    )
    manifests = (path for path in near if matches(path, registry.patterns("setup_inputs")))
    text = "\n".join(git.text("cat-file", "blob", f"{base.tree}:{path}") for path in manifests)
    text = _OWN_NAME.sub("", text).replace("_", "-")
    own = {part.partition(".")[0] for path in paths for part in path.split("/")}
    for name in names:
        mention = rf"""(^\s*|["'])(py)?{re.escape(name.replace("_", "-"))}(["'\s<>=~!\[;]|$)"""
        if name not in own and re.search(mention, text, re.IGNORECASE | re.MULTILINE):
            yield name


def _is_provided(path: str, contract: Contract) -> bool:
    """Or else it is one of those that a build or an installer makes, and says nothing by being there."""
    made = (*registry.patterns("generated"), "target/", "build/")
    return matches(path, (*contract.rules.copies, *contract.local_files, *made))
