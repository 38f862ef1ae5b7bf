"""Opens a text file in the encoding it was saved in."""

import codecs
import io
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TextIO

from tiltyard.errors import UsageError
from tiltyard.tables.limits import MEGABYTE, require_size

Warn = Callable[[str], None]

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def ignore(warning: str) -> None:
    """The default `Warn`."""


def open_bytes(path: Path, limit: int) -> BinaryIO:
    try:
        if path.exists() and not path.is_file():
            raise UsageError("not_a_file", f"{path} is a folder, pipe or device.", "Name a regular file.")
        require_size(path, path.stat().st_size, limit)
        return path.open("rb")
    except OSError as error:
        raise UsageError("unreadable", f"Cannot read {path}: {error.strerror}.", "Check the path.") from None


def open_text(path: Path, limit: int, warn: Warn = ignore) -> TextIO:
    """Line endings are left as they are, which the csv module needs."""
    stream = open_bytes(path, limit)
    encoding = next((name for name in _candidates(stream.read(512)) if _decodes(stream, name)), None)
    if encoding is None:
        stream.close()
        raise UsageError("not_text", f"{path} is not text in a known encoding.", "Save it as UTF-8.")
    if encoding == "cp1252":
        warn(f"{path} is not UTF-8, so it was read as Windows-1252.")
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding=encoding, newline="")


def read_text(path: Path, limit: int, warn: Warn = ignore) -> str:
    with open_text(path, limit, warn) as stream:
        return stream.read()


def _candidates(start: bytes) -> list[str]:
    if marked := [name for mark, name in _MARKS if start.startswith(mark)]:
        return marked[:1]
    if b"\0" not in start:
        return ["utf-8", "cp1252"]
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 20:
        return ["utf-16-be" if even > odd else "utf-16-le"]
    return []


def _decodes(stream: BinaryIO, encoding: str) -> bool:
    stream.seek(0)
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        while block := stream.read(MEGABYTE):
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeError:
        return False
    return True
