"""Stepping in: a checkout of an attempt for a person to try and edit, and refereeing what they make of it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tiltyard.config.trust import user_folder
from tiltyard.errors import EvidenceError, UsageError
from tiltyard.ledger.store import Ledger
from tiltyard.records.base import Artifacts, Record, printable
from tiltyard.records.contract import Contract
from tiltyard.records.evidence import Attempt
from tiltyard.records.runs import RunReopened
from tiltyard.referee.preparation import prepare_checkout
from tiltyard.referee.prepared_checkout import SetupError, in_thread
from tiltyard.runs.entries import Feedback, PersonReply
from tiltyard.runs.loop import drive_task
from tiltyard.runs.session import Order, Session, current_person
from tiltyard.runs.state import Run
from tiltyard.workspace import copies
from tiltyard.workspace.checkout import CaptureError, Checkout
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.locks import file_lock
from tiltyard.workspace.reaper import remove_tree
from tiltyard.workspace.snapshot import revived
from tiltyard.workspace.trees import Trees

_NOTE_NAME = "opened.json"


class _Note(Record):
    """Beside an opened checkout. It is written last, so it also says that the checkout is whole."""

    run_id: str
    attempt_id: str
    provided: tuple[str, ...] = ()
    """What setup put there, which is no part of an edit."""


@dataclass(frozen=True)
class OpenedCheckout:
    path: Path
    attempt: Attempt
    is_new: bool


async def open_attempt(ledger: Ledger, run: Run, reference: str | None) -> OpenedCheckout:
    """One that is open already is left as it is. Tiltyard never removes it."""
    attempt, contract = _chosen(run, reference), _contract_of(run)
    root = user_folder("XDG_STATE_HOME", ".local/state") / "open" / f"{run.run_id}-{attempt.attempt_id}"
    path = root / "work" / (Path(run.started.repo).name or "project")
    root.mkdir(parents=True, exist_ok=True)
    async with file_lock(root / "lock", "another process, which is opening it"):
        if (root / _NOTE_NAME).exists() and path.is_dir():
            return OpenedCheckout(path, attempt, is_new=False)
        for leftover in ("work", "git"):
            remove_tree(root / leftover)
        patch = ledger.artifact(attempt.output_id) if attempt.output_id else b""
        provided = await _copy_prepared(contract, patch, root / "git", path)
        note = _Note(run_id=run.run_id, attempt_id=attempt.attempt_id, provided=provided)
        (root / _NOTE_NAME).write_text(note.model_dump_json())
    return OpenedCheckout(path, attempt, is_new=True)


def _chosen(run: Run, reference: str | None) -> Attempt:
    only = run.attempts[0].attempt_id if len(run.attempts) == 1 else None
    if not (reference := reference or run.leading_attempt_id or only):
        fix = f"Name an attempt with --attempt; `tiltyard show {run.run_id}` lists them."
        raise UsageError("no_winner", f"The run {run.run_id} has no winner.", fix)
    return run.attempt(reference)


def _contract_of(run: Run) -> Contract:
    """Without its hidden files, which stay with the referee."""
    if (contract := run.plan.contract).base is None:
        fix = f"Print its answer with `tiltyard diff {run.run_id}`."
        raise UsageError("no_patch", f"The run {run.run_id} was a text task, so it has no files.", fix)
    return contract.model_copy(update={"base": revived(contract.base), "hidden_files": ()})


async def _copy_prepared(contract: Contract, patch: bytes, git_dir: Path, path: Path) -> tuple[str, ...]:
    """Setup runs a worker's code, so it runs confined, in a checkout of the referee's that is then copied."""
    assert contract.base is not None
    trees = Trees(contract.base, git_dir)
    tree = trees.apply(patch)
    try:
        async with prepare_checkout(contract, tree, trees=trees, for_worker=True) as prepared:
            checkout = prepared.checkout
            assert checkout is not None
            checkout.move_to(tree, checkout.modified())
            # The patch's own setup could have planted hooks or settings in the one that it saw.
            remove_tree(checkout.path / ".git")
            checkout.create_repository(for_worker=True)
            made = await in_thread(copies.copy_in, checkout.path, path)
            copies.relocate(made, copies.root_pattern(re.escape(str(prepared.place))), path)
            return tuple(sorted(checkout.provided))
    except SetupError as error:
        message = f"The attempt cannot be opened, since {error}: {error.result.output.strip()[-500:]}"
        raise EvidenceError("setup_failed", message, "`tiltyard diff` prints its patch.") from error


async def referee_edits(session: Session, folder: Path, *, attempt: str | None = None) -> Run:
    """As a further attempt. That its worker's patch needed correcting is recorded once."""
    run = session.run
    run.refuse_unless_task()
    if run.ruling is None:
        fix = f"Finish it with `tiltyard resume {run.run_id}`."
        raise UsageError("unfinished", f"The run {run.run_id} is unfinished.", fix)
    folder = _top_of(folder)
    note = _note_beside(folder, run)
    origin = _chosen(run, attempt or (note.attempt_id if note else None))
    patch = _patch_in(folder, _contract_of(run), note.provided if note else ())
    if patch == session.output_of(origin.attempt_id):
        message = f"{folder} holds the patch of {origin.attempt_id}, with no edit."
        raise UsageError("no_edits", message, "Edit it first, or leave out --from.")
    person, files = current_person(Path.cwd()), Artifacts()
    reply = PersonReply(kind="edit", text=f"{origin.attempt_id} was edited by hand.", person=person)
    correction = Feedback(attempt_id=origin.attempt_id, review="corrected", person=person)
    is_known = any(
        (each.attempt_id, each.review) == (origin.attempt_id, "corrected") for each in run.entries(Feedback)
    )
    order = Order(
        f"{origin.worker.removesuffix('+edits')}+edits", run.plan.task, origin.attempt_id, files.add(patch)
    )
    session.start_wave(
        [order],
        reply.text,
        after=[RunReopened(why="an edit"), reply, *([] if is_known else [correction])],
        files=files,
    )
    return await drive_task(session)


def _top_of(folder: Path) -> Path:
    folder = folder.resolve()
    if not folder.is_dir():
        message = f"{printable(str(folder))} is not a folder."
        raise UsageError("no_folder", message, "Give the path that `tiltyard open` printed.")
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def _note_beside(folder: Path, run: Run) -> _Note | None:
    if not (file := folder.parent.parent / _NOTE_NAME).is_file():
        return None
    if (note := _Note.model_validate_json(file.read_text())).run_id != run.run_id:
        message = f"{folder} is a checkout of the run {note.run_id}."
        raise UsageError("other_run", message, f"Run `tiltyard recheck {note.run_id} --from DIR`.")
    return note


def _patch_in(folder: Path, contract: Contract, provided: tuple[str, ...]) -> bytes:
    assert contract.base is not None
    with scratch_folder() as scratch:
        trees = Trees(contract.base, scratch / "git")
        trees.git.using(index=(index := trees.new_index())).run("read-tree", contract.base.tree)
        checkout = Checkout(trees, folder, index)
        if (tracked := checkout.tracked()) and not any(os.path.lexists(folder / path) for path in tracked):
            message = f"{folder} holds none of the project's files."
            raise UsageError("other_project", message, "Give the path that `tiltyard open` printed.")
        checkout.provided = {*provided, *contract.local_files}
        try:
            return trees.patch(contract.base.tree, checkout.capture().tree)
        except CaptureError as error:
            raise UsageError(
                "bad_edits", f"{folder} cannot be refereed: {error}.", "Remove the cause."
            ) from error
