"""`cmd:COMMAND`: any shell command as a worker."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from tiltyard.errors import UsageError
from tiltyard.records.providers import ModelSettings
from tiltyard.records.workers import ProviderFault, WorkerReport, WorkerSpec
from tiltyard.workers.protocol import Assignment
from tiltyard.workers.remarks import read_result
from tiltyard.workspace.process import ProcessResult, run_process
from tiltyard.workspace.sandbox import Sandbox
from tiltyard.workspace.toolchains import paths_named_in

BUDGET_VARIABLE = "TILTYARD_BUDGET_USD"
RESULT_VARIABLE = "TILTYARD_RESULT"

_PLAIN_ASSIGNMENT = re.compile(r"(?!PATH=)[A-Za-z_]\w*=[^$`]*")
_SCRIPT = re.compile(
    r"\s*(?:cd +(?P<folder>[\w.][\w./-]*) *&& *)?(?:\w+=\S* +)*(?:(?:uv|poetry) run +|npx +)?"
    r"(?:(?:\S*/)?(?:python[\d.]*|node|tsx|(?:deno|bun)(?: run)?|php|ruby|perl|(?:ba|z)?sh) +(?:-\S+ +)*)?"
    r"(?P<file>\.?\w[\w./-]*\.(?:py|[cm]?[jt]s|php|rb|pl|sh)|\./[\w./-]+)(?!\S)"
)
_MISSING_FILE = re.compile(
    r"No such file|ENOENT|not found|not exist|No module named|(can ?not|can't|could not) (open|find|load)",
    re.IGNORECASE,
)
_ABSOLUTE_PATH = re.compile(r"(?<![\w.:/])/(?!dev/|proc/|sys/)[\w.+-]+(?:/[\w.+-]+)+")
_LAST_WORDS = 2000
_SHELL_WORDS = re.compile(
    r"alias|break|case|cd|command|continue|echo|eval|exec|exit|export|false|for|getopts|hash|if|kill|printf|pwd"
    r"|read|readonly|return|set|shift|source|test|time|trap|true|type|ulimit|umask|unset|until|wait|while|\."
)


class CommandWorker:
    """Runs in the checkout with the prompt on stdin. What it prints is its answer."""

    def __init__(self, spec: WorkerSpec, models: ModelSettings) -> None:
        if not spec.target.strip():
            message = f"Worker {spec.name} has no command."
            raise UsageError("bad_worker", message, f"Write it as `{spec.scheme}:COMMAND`.")
        self.spec = spec
        self.command = spec.target

    def check(self) -> list[str]:
        program = first_program(self.command)
        is_relative = program and "/" in program and program[0] != "/"
        if program and not is_relative and shutil.which(program) is None:
            state = (
                "is not executable"
                if Path(program).is_absolute() and Path(program).exists()
                else "is missing"
            )
            raise UsageError(
                "missing_program",
                f"Worker {self.spec.name} runs `{program}`, which {state}.",
                "Install it, put it on PATH, or correct the command.",
            )
        return unset_variable_warnings(self.spec)

    async def work(self, assignment: Assignment) -> WorkerReport:
        script = script_of(self.command)
        with _lent(script, assignment) as is_lent:
            report = await self._run(assignment)
            lack = self._lack(script, is_lent, report, assignment)
        fault = ProviderFault(kind="machine", message=lack) if lack else report.fault
        return report.model_copy(update={"fault": fault})

    def _lack(
        self, script: str | None, is_lent: bool, report: WorkerReport, assignment: Assignment
    ) -> str | None:
        """What it crashed for want of, if that was not its own doing."""
        # Node names what is missing well above its last line.
        ending = report.log[-_LAST_WORDS:] if (report.error or "").startswith("exited") else ""
        error = "\n".join(filter(_MISSING_FILE.search, ending.splitlines()))
        if script and script.rpartition("/")[2] in error and not os.path.lexists(assignment.folder / script):
            return f"its script {script} is not in the folder that it works in: give the absolute path"
        if is_lent and (other := _left_beside(script or "", error, assignment)):
            return f"its script needs {other}, which this checkout lacks: keep both outside the project"
        if named := _left_behind(self.command, error, assignment):
            return f"its command names {named}, which this checkout lacks: give the absolute path"
        sandbox = self._sandbox(assignment)
        for path in map(Path, _ABSOLUTE_PATH.findall(error)):
            if os.access(path, os.R_OK) and sandbox.leaves_out(path, assignment.env):
                return f"the sandbox kept it from {path}: add that to `read_only` under [sandbox]"
        return None

    def _sandbox(self, assignment: Assignment) -> Sandbox:
        return assignment.sandbox.allowing(
            read_only=paths_named_in(self.command), writable=[assignment.folder, assignment.scratch]
        )

    async def _run(self, assignment: Assignment) -> WorkerReport:
        result_path = assignment.scratch / "result.json"
        result_path.unlink(missing_ok=True)
        named = [*self.spec.env, *re.findall(r"\$\{?([A-Za-z_]\w*)", self.command)]
        left = {} if assignment.budget_usd is None else {BUDGET_VARIABLE: f"{assignment.budget_usd:.6f}"}
        assignment.progress.usage = lambda: read_result(result_path).usage
        result = await run_process(
            self.command,
            cwd=assignment.folder,
            env={**own_variables(named), **assignment.env, **left, RESULT_VARIABLE: str(result_path)},
            timeout=assignment.timeout,
            stdin="\n\n".join(filter(None, (self.spec.instructions, assignment.prompt))),
            sandbox=self._sandbox(assignment),
            on_output=assignment.progress.printed,
        )
        outcome = {"text": result.stdout, "log": result.output, "timed_out": result.timed_out}
        return read_result(result_path).model_copy(update={**outcome, "error": crash_of(result)})


def script_of(command: str) -> str | None:
    """The file of the project that the command starts by running, as in `python agent.py` or `./fix`."""
    if not (found := _SCRIPT.match(command)):
        return None
    return os.path.normpath(f"{found['folder']}/{found['file']}") if found["folder"] else found["file"]


def _left_beside(script: str, error: str, assignment: Assignment) -> Path | None:
    """A file next to the script that the error names, and that only the user's folder has."""
    names, folder = set(re.findall(r"[\w-]+", error)), Path(script).parent
    neighbours = sorted((assignment.project / folder).iterdir()) if assignment.project else []
    named = (folder / each.name for each in neighbours if each.stem in names)
    return next((path for path in named if not os.path.lexists(assignment.folder / path)), None)


def _left_behind(command: str, error: str, assignment: Assignment) -> str | None:
    """A file or module that both the command and the error name, and that only the user's folder has."""
    if (project := assignment.project) is None:
        return None
    for word in re.findall(r"(?<![\w./-])[\w.][\w./-]*", command):
        module = word.partition(".")[0]
        for said, path in ((word, word), (module, module), (module, f"{module}.py")):
            is_said = re.search(rf"(?<!\w){re.escape(os.path.normpath(said))}(?!\w)", error)
            if is_said and os.path.lexists(project / path) and not os.path.lexists(assignment.folder / path):
                return path
    return None


@contextlib.contextmanager
def _lent(script: str | None, assignment: Assignment) -> Iterator[bool]:
    """A base from history, or a checkout without ignored files, may lack the worker's own script.

    It gets a copy, since a script that works on the folder it lies in must not find itself in the user's.
    """
    copy = assignment.folder / (script or "")
    source = assignment.project / script if script and assignment.project else None
    is_lacking = not os.path.lexists(copy) and copy.resolve().is_relative_to(assignment.folder.resolve())
    if not (source and source.is_file() and is_lacking):
        yield False
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    place = copy.resolve()
    shutil.copy(source, place)
    try:
        yield True
    finally:
        # The worker may have put a link in the way, to lead this elsewhere.
        if place.parent.resolve() == place.parent and place.is_file():
            place.unlink()


def own_variables(names: Iterable[str]) -> dict[str, str]:
    """Those of this process's variables, secret or not, that a worker has been granted by name."""
    return {name: os.environ[name] for name in names if name in os.environ}


def unset_variable_warnings(spec: WorkerSpec) -> list[str]:
    return [
        f"Worker {spec.name} asks for ${name}, which is not set."
        for name in spec.env
        if name not in os.environ
    ]


def crash_of(result: ProcessResult) -> str | None:
    if result.ok or result.timed_out:
        return None
    if result.flooded:
        return "was stopped for printing too much"
    last_line = (result.stderr.strip() or result.stdout.strip()).rpartition("\n")[2][:300]
    ending = (
        f"exited with code {result.exit_code}"
        if result.exit_code > 0
        else f"died of signal {-result.exit_code}"
    )
    return f"{ending}: {last_line}" if last_line else ending


def first_program(command: str) -> str | None:
    """The first program, where that is certain without running a shell."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        first, following, *_ = *itertools.dropwhile(_PLAIN_ASSIGNMENT.fullmatch, lexer), "", ""
    except ValueError:
        return None
    is_plain = re.fullmatch(r"[\w./+-]+|/[\w./+ -]+", first) and not following.startswith(("(", "<", ">"))
    return first if is_plain and "||" not in command and not _SHELL_WORDS.fullmatch(first) else None
