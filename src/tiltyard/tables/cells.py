"""What a header or a cell means, however it was spelled."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

DecimalMark = Literal[".", ","]

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
TRUE_WORDS = frozenset({"true", "t", "yes", "y", "1", "1.0", "1,0", "wahr", "vrai", "verdadero"})
FALSE_WORDS = frozenset({"false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "faux", "falso"})
UNKNOWN_WORDS = frozenset(
    {"", "-", "\u2013", "\u2014", "?", "n/a", "#n/a", "na", "nan", "none", "null", "unknown", "\\n"}
)

_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_DECORATION = re.compile(r"[\s$'\u2019]|usd", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    ".": re.compile(r"[-+]?\d{1,3}(,\d{2,3})*,\d{3}(\.\d*)?"),
    ",": re.compile(r"[-+]?\d{1,3}(\.\d{3})+(,\d*)?"),
}


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """`Case ID`, `caseId` and `case-id` are all `case_id`. Dots are kept, since they mark nesting."""
    words = _WORD_BOUNDARY.sub("_", unicodedata.normalize("NFKC", name)).casefold()
    return ".".join(re.sub(r"[\W_]+", "_", part).strip("_") for part in words.split("."))


def cell_text(value: object) -> str:
    """A cell as trimmed text, without the guards that keep a spreadsheet from evaluating it."""
    if isinstance(value, str):
        text = value.strip().strip("\ufeff\u200b")
        if text.startswith("'") and text.lstrip("'").startswith(FORMULA_STARTS):
            return text[1:]
        if text.startswith('="') and text.endswith('"') and text.count('"') == 2:
            return text[2:-1]
        return text
    if value is None:
        return ""
    if isinstance(value, bool | dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    if type(value) is float and value.is_integer():
        return str(int(value))
    return str(value)


def parse_flag(value: object) -> bool | None:
    """None where the cell is empty or says unknown. Raises ValueError for any other word."""
    word = cell_text(value).casefold()
    if word in TRUE_WORDS or word in FALSE_WORDS:
        return word in TRUE_WORDS
    if word in UNKNOWN_WORDS:
        return None
    raise ValueError(f"{word!r} is neither true nor false")


def decimal_mark(cells: Iterable[str]) -> DecimalMark | None:
    """The mark shown by the first cell that can be read only one way."""
    for cell in cells:
        digits = _DECORATION.sub("", cell)
        last = max(digits.rfind("."), digits.rfind(","))
        if last >= 0 and not _AMBIGUOUS.fullmatch(digits):
            repeated = digits.count(digits[last]) > 1
            return "," if (digits[last] == ",") != repeated else "."
    return None


def parse_number(text: str, mark: DecimalMark | None = None) -> float | None:
    """None where the cell is empty or says unknown. Raises ValueError where it is unreadable or ambiguous."""
    if text.strip().casefold() in UNKNOWN_WORDS:
        return None
    digits = _DECORATION.sub("", text).replace("\u2212", "-")
    mark = decimal_mark([digits]) or mark
    if mark is None and "," in digits:
        raise ValueError(f"{text!r} could be {digits.replace(',', '')} or {digits.replace(',', '.')}")
    if mark and _GROUPED[mark].fullmatch(digits):
        digits = digits.replace("," if mark == "." else ".", "")
    try:
        number = float(digits.replace(",", ".") if mark == "," else digits)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a number")
    return number
