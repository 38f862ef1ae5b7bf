"""How every sort of run starts, is locked, is kept to its limits, stops and is resumed.

A run is created with its plan, opened as a `Session`, and carried on by its `Mode`. Starting it and resuming
it are the same call, since a mode does only what the ledger does not show as done.
"""

import asyncio
import contextlib
import textwrap
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from pathlib import Path

from tiltyard.blocking import run_blocking
from tiltyard.errors import UsageError
from tiltyard.executors.protocol import load_executor, open_executor
from tiltyard.ledger.database import LedgerError
from tiltyard.ledger.journal import ResultKeeper
from tiltyard.ledger.run_index import new_run_id
from tiltyard.ledger.run_lock import RunBusyError, driving_or_stopping
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Entry, printable
from tiltyard.records.evidence import Baseline
from tiltyard.records.runs import CancelAsked, Decision, RunReopened, RunStarted
from tiltyard.runs.cancelling import cancel_attempt, record_stopped
from tiltyard.runs.entries import Plan, RunPlan
from tiltyard.runs.notifying import notify
from tiltyard.runs.session import RunContext, Session, current_person
from tiltyard.runs.state import Run

_ATTEND_SECONDS = 0.4


class Mode(ABC):
    """What is particular to one sort of run."""

    @abstractmethod
    async def drive(self, session: Session) -> Decision:
        """Does what is left to do. A limit that is spent ends it with `ask`, needing `budget`."""

    @abstractmethod
    async def retry(self, session: Session) -> None:
        """Reopens the run, if what gave no valid evidence could be tried again."""

    def could_spend_more(self, run: Run) -> bool:
        """Whether a larger budget would take it further, though it came to a decision without one."""
        return False

    def stop(self, work: asyncio.Task[Decision], request: CancelAsked) -> None:
        """Brings `drive` to an end, since a person has cancelled the run."""
        work.cancel()


def create_run(
    ledger: Ledger,
    mode: str,
    repo: Path,
    plan: Plan,
    *more: Entry,
    title: str = "",
    files: dict[str, bytes] | None = None,
    parent: Run | None = None,
    run_id: str | None = None,
) -> str:
    """A run that is no single task has a `title` for its task, and its mode for its kind."""
    task, kind = (plan.task, plan.kind) if isinstance(plan, RunPlan) else (printable(title), mode)
    if isinstance(plan, RunPlan) and plan.issue:
        task = task.partition("\n")[0]  # Lists show its number and title. The rest is written for workers.
    started = RunStarted(
        mode=mode,
        task=task,
        kind=kind,
        repo=printable(str(repo)),
        person=parent.started.person if parent else current_person(repo),
        parent_id=parent.run_id if parent else None,
    )
    ledger.append(run_id := run_id or new_run_id(), started, plan, *more, files=files)
    return run_id


@contextlib.asynccontextmanager
async def open_session(
    context: RunContext, run_id: str, *opening: Entry, keeper: ResultKeeper | None = None
) -> AsyncIterator[Session]:
    """Refuses while another process holds the run. `opening` are stored once it is ours."""
    async with contextlib.AsyncExitStack() as stack:
        afterwards = await stack.enter_async_context(contextlib.AsyncExitStack())
        await stack.enter_async_context(driving_or_stopping(context.ledger, run_id))
        if opening:
            context.ledger.append(run_id, *opening)
        run = Run.load(context.ledger, run_id)
        address, decisions = run.any_plan.terms.executor, len(run.entries(Decision))
        executor = context.executor or await stack.enter_async_context(open_executor(address))
        try:
            yield Session(context, run, executor, keeper)
        finally:
            if len(run.entries(Decision)) > decisions:
                afterwards.push_async_callback(notify, run)  # With the run let go, so that it can act on it.


async def carry_on(session: Session, mode: Mode, *, budget: float | None = None, retry: bool = False) -> Run:
    """Takes a run to its decision, and repeats nothing that is finished."""
    run = session.run
    if budget is not None:
        session.record(run.any_plan.with_budget(budget))
    if run.ruling and _has_money_again(session, mode, is_new_budget=budget is not None):
        session.record(RunReopened(why="there is money again"))
    if retry:
        await mode.retry(session)
    if run.ruling is None:
        had_tried_gates = run.latest(Baseline, since=RunReopened) is not None
        session.conclude(await _drive_attended(session, mode))
        session.board.clear()
        if not had_tried_gates:
            refuse_unrunnable(run.latest(Baseline, since=RunReopened) or Baseline())
    return run


async def _drive_attended(session: Session, mode: Mode) -> Decision:
    """Meanwhile it shows others what the run is doing, and obeys those who cancel."""
    stop = _obey(session)
    if stop is None:
        work = asyncio.create_task(mode.drive(session))
        try:
            while not (await asyncio.wait([work], timeout=_ATTEND_SECONDS))[0]:
                await _exchange_news(session)
                if stop is None and (stop := _obey(session)):
                    mode.stop(work, stop)
        finally:
            work.cancel()
            await asyncio.wait([work])
        if stop is None or (not work.cancelled() and work.result().verdict == "admit"):
            return work.result()
    return _cancelled(session, stop)


def _cancelled(session: Session, stop: CancelAsked) -> Decision:
    record_stopped(session, f"was cancelled by {stop.person}")
    return Decision(verdict="rerun", reason=f"{stop.person} cancelled it.", cancelled_by=stop.person)


async def _exchange_news(session: Session) -> None:
    """In a thread, and forgiving: a ledger that is out of reach must not hold up the work."""
    run, ledger = session.run, session.ledger
    session.context.watcher.active(session.board.now())
    with contextlib.suppress(LedgerError):
        await session.board.publish()
        run.take_in(await asyncio.to_thread(ledger.events, run.run_id, after=run.position))


def _obey(session: Session) -> CancelAsked | None:
    """Cancels the attempts that were named, and returns a request to cancel the whole run."""
    for request in session.run.entries(CancelAsked, since=RunReopened):
        if request.attempt_id is None:
            return request
        cancel_attempt(session, request.attempt_id, f"was cancelled by {request.person}")
    return None


def _has_money_again(session: Session, mode: Mode, *, is_new_budget: bool) -> bool:
    if session.run.ruling and session.run.ruling.needs == "budget":
        return is_new_budget or not session.journal.refusal()
    return is_new_budget and mode.could_spend_more(session.run)


def nothing_started(baseline: Baseline) -> Decision | None:
    """The decision of any run whose gates give no evidence on the unchanged base."""
    problem = baseline.invalid or baseline.cannot_run
    return Decision(verdict="rerun", reason=f"No worker was started: {problem}.") if problem else None


def refuse_unrunnable(baseline: Baseline) -> None:
    if baseline.cannot_run:
        printed = f" It printed:\n{textwrap.indent(baseline.output, '    ')}\n" if baseline.output else ""
        fix = (
            "Give another with --setup. Or use what you have installed already: `--setup true` with "
            "`--copy node_modules` or `--copy .venv`. In tiltyard.toml these are `setup` and `copies`."
            if baseline.has_setup_failed
            else "Correct the command, or provide what it needs with --setup or --copy."
        )
        message = f"On the unchanged base, {baseline.cannot_run}.{printed}"
        raise UsageError("gate_cannot_run", message, f"{fix} Nothing was spent.")


def cancel_if_idle(ledger: Ledger, run_id: str) -> None:
    """Obeys the requests to cancel a run that no process drives. One that is driven does so itself."""

    async def obey() -> None:
        async with open_session(RunContext(ledger, executor=load_executor(None)), run_id) as session:
            if session.run.ruling is None and (stop := _obey(session)):
                session.conclude(_cancelled(session, stop))
                session.board.clear()

    with contextlib.suppress(RunBusyError):
        run_blocking(obey())
