"""How much a file may hold. Past a limit it is refused at once, before it can exhaust the machine."""

from pathlib import Path

from tiltyard.errors import UsageError

MEGABYTE = 2**20
MAX_STREAMED_BYTES = 2048 * MEGABYTE  # CSV, TSV and JSON Lines are read a piece at a time
MAX_JSON_BYTES = 512 * MEGABYTE
MAX_WORKBOOK_BYTES = 512 * MEGABYTE  # once unpacked
MAX_YAML_BYTES = 16 * MEGABYTE
MAX_YAML_VALUES = 2_000_000  # once aliases are expanded
MAX_CELL_CHARACTERS = 16 * MEGABYTE
MAX_COLUMNS = 2000
MAX_DEPTH = 100
MAX_TITLE_ROWS = 30


def require_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(
            "too_large",
            f"{path} holds {size // MEGABYTE:,} MB; the limit for its format is {limit // MEGABYTE:,} MB.",
            "Split it, or save it as CSV or JSON Lines without the columns that are not needed.",
        )


def too_deep(where: object) -> UsageError:
    return UsageError("too_deep", f"{where} nests more than {MAX_DEPTH} levels deep.", "Flatten it.")


def require_depth(where: object, value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise too_deep(where)
