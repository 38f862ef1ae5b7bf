"""The columns of a results file, and the words that its cells may hold."""

import unicodedata

from tiltyard.release.terms import Outcome
from tiltyard.tables.cells import FALSE_WORDS, TRUE_WORDS

REQUIRED = ("case_id", "side", "fixture_version")
DIMENSIONS = ("capability", "locale", "tier", "length", "tool_path", "risk")
VARIANT_PARTS = ("model", "provider", "prompt_version", "tools", "temperature", "retrieval_version")
# What belongs to a case rather than to one attempt at it, and so may sit in another tool's metadata.
CASE_FIELDS = ("case_id", "fixture_version", "fixture_hash", "slice", "required_checks", "owner")
LABELS = (*CASE_FIELDS, "side", "repeat", "variant", "status", "error", "reused", "check_version")
TEXTS = ("input", "output", "output_ref", "output_hash", "artifact_hash", "trace", "vars")
NUMBERS = ("latency_ms", "cost_usd", "score")
COLUMNS = (*LABELS, *TEXTS, *NUMBERS)

ALIASES = {"caseid": "case_id", "fixtureversion": "fixture_version", "slices": "slice", "epoch": "repeat"}
ERROR_STATUSES = frozenset(
    {"error", "errored", "timeout", "timed out", "timed_out", "crashed", "aborted", "cancelled"}
)

_OUTCOME_WORDS = {
    Outcome.PASS: {"pass", "passed", "ok", "\u2713", "\u2705", *TRUE_WORDS},
    Outcome.FAIL: {"fail", "failed", "\u2717", "\u274c", *FALSE_WORDS},
    Outcome.INVALID: {"", "invalid", "error", "unknown", "nan", "null", "none", "#n/a"},
    Outcome.NOT_APPLICABLE: {"n/a", "na", "n.a.", "not applicable", "not_applicable"},
}
OUTCOMES = {word: outcome for outcome, words in _OUTCOME_WORDS.items() for word in words}


def outcome_of(cell: str) -> Outcome | None:
    """None for a word that is no outcome."""
    word = unicodedata.normalize("NFKC", cell).strip().lower()
    return OUTCOMES.get(word, OUTCOMES.get(word.removesuffix(".")))
