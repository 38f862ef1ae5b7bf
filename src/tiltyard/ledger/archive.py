"""A ledger as one file: gzipped JSON Lines of a header, the artifacts, the events in order, and a count."""

import base64
import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tiltyard.errors import UsageError
from tiltyard.ledger.events import Event
from tiltyard.ledger.integrity import Chains, StoredArtifact, stored_artifacts
from tiltyard.ledger.store import Ledger

FORMAT = 1
LONGEST_LINE_BYTES = 512 << 20
_NAME = "tiltyard-ledger"


@dataclass
class Counts:
    events: int = 0
    artifacts: int = 0


def export_ledger(ledger: Ledger, path: Path) -> Counts:
    """Consistent while others write: it stops at the event that was newest when it began."""
    counts, draft, newest = Counts(), path.with_name(f".{path.name}.partial"), ledger.position()
    try:
        with gzip.open(draft, "wt", compresslevel=1, encoding="ascii") as file:
            print(json.dumps({"name": _NAME, "format": FORMAT}), file=file)
            for artifact in stored_artifacts(ledger):
                content = base64.b64encode(artifact.deflated).decode()
                print(json.dumps({"artifact": {**artifact._asdict(), "deflated": content}}), file=file)
                counts.artifacts += 1
            for event in ledger.scan():
                if event.seq > newest:
                    break
                print(json.dumps({"event": asdict(event)}), file=file)
                counts.events += 1
            print(json.dumps({"end": asdict(counts)}), file=file)
        draft.replace(path)
    except OSError as error:
        raise UsageError(
            "unwritable", f"Cannot write {path}: {error.strerror}.", "Choose another path."
        ) from error
    finally:
        draft.unlink(missing_ok=True)
    return counts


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
