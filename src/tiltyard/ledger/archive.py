"""A ledger as one file: gzipped JSON Lines of a header, the artifacts, the events in order, and a count."""

import base64
import gzip
import itertools
import json
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tiltyard.errors import EvidenceError, UsageError
from tiltyard.ledger.events import Event
from tiltyard.ledger.integrity import Chains, StoredArtifact, stored_artifacts, summary_of, verify_ledger
from tiltyard.ledger.store import Ledger

FORMAT = 1
LONGEST_LINE_BYTES = 512 << 20
_NAME = "tiltyard-ledger"


@dataclass
class Counts:
    events: int = 0
    artifacts: int = 0


def export_ledger(ledger: Ledger, path: Path) -> Counts:
    """Consistent while others write: it stops at the event that was newest when it began.

    Of a damaged ledger, what is sound goes to a file beside `path`, which may hold the last whole backup.
    """
    counts, draft = Counts(), path.with_name(f".{path.name}.partial")
    problems, salvage = verify_ledger(ledger).problems, path.with_name(f"salvaged-{path.name}")
    try:
        with gzip.open(draft, "wt", compresslevel=1, encoding="ascii") as file:
            print(json.dumps({"name": _NAME, "format": FORMAT}), file=file)
            for line in _sound_lines(ledger, counts):
                print(json.dumps(line), file=file)
            print(json.dumps({"end": asdict(counts)}), file=file)
        draft.replace(salvage if problems else path)
    except OSError as error:
        raise UsageError(
            "unwritable", f"Cannot write {path}: {error.strerror}.", "Choose another path."
        ) from error
    finally:
        draft.unlink(missing_ok=True)
    if problems:
        message = f"The ledger is damaged: {summary_of(problems)}. What is sound was written to {salvage}."
        raise EvidenceError(
            "ledger_damaged", message, "Import your last backup, and then that, into a new ledger."
        )
    return counts


def _sound_lines(ledger: Ledger, counts: Counts) -> Iterator[dict[str, Any]]:
    """A stream ends before its first altered entry."""
    newest, chains, broken = ledger.position(), Chains(), set[str]()
    for artifact in stored_artifacts(ledger):
        if artifact.is_intact:
            counts.artifacts += 1
            content = base64.b64encode(artifact.deflated).decode()
            yield {"artifact": {**artifact._asdict(), "deflated": content}}
    for event in itertools.takewhile(lambda event: event.seq <= newest, ledger.scan()):
        if event.stream in broken or not chains.extend(event):
            broken.add(event.stream)
        else:
            counts.events += 1
            yield {"event": asdict(event)}


def read_archive(path: Path) -> Iterator[Event | StoredArtifact]:
    """Checks every hash on the way, and at the end that nothing is missing."""
    counts, chains, as_event = Counts(), Chains(), TypeAdapter(Event)
    try:
        for line in _lines(path):
            if "artifact" in line:
                stored = line["artifact"]
                artifact = StoredArtifact(stored["id"], stored["size"], base64.b64decode(stored["deflated"]))
                if not artifact.is_intact:
                    raise ValueError(f"the artifact {artifact.id} does not match its hash")
                counts.artifacts += 1
                yield artifact
            elif "event" in line:
                if not chains.extend(event := as_event.validate_python(line["event"])):
                    raise ValueError(f"an entry of {event.stream} was altered")
                counts.events += 1
                yield event
            elif line.get("end") == asdict(counts):
                return
        raise ValueError("it is incomplete")
    except UsageError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        zlib.error,
    ) as error:
        fix = "Give a whole file that `tiltyard export` wrote. Nothing was imported."
        raise UsageError("bad_archive", f"{path} cannot be imported: {error}.", fix) from error


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as raw:
        file = gzip.open(raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw  # noqa: SIM115
        header = json.loads(file.readline(1000))
        if header["name"] != _NAME:
            raise ValueError("it is not a ledger")
        if header["format"] > FORMAT:
            raise UsageError("archive_too_new", f"{path} is from a newer Tiltyard.", "Upgrade Tiltyard.")
        while line := file.readline(LONGEST_LINE_BYTES):
            if line.strip():
                yield json.loads(line)
