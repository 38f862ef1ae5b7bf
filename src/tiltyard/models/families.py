"""Which models are kin. A judge tends to favour work from its own family."""

import re

_FAMILIES = {
    "claude": r"claude|\b(haiku|sonnet|opus)\b",
    "deepseek": r"deepseek",
    "gemini": r"gemini|gemma",
    "gpt": r"gpt|codex|\bo[1-9]\b",
    "glm": r"\bglm",
    "grok": r"grok",
    "kimi": r"kimi",
    "llama": r"(?<!o)llama",
    "mistral": r"(mi[sx]|code?s|devs|magis|minis)tral",
    "phi": r"\bphi-?\d",
    "qwen": r"qwen|qwq",
    "smollm": r"smollm",
}
_PROGRAM_FAMILIES = {"claude": "claude", "codex": "gpt", "gemini": "gemini"}


def model_family(spec: str) -> str | None:
    """The family behind a worker's or a judge's spec, or None where the spec does not tell."""
    scheme, _, target = spec.partition(":")
    if scheme == "cmd":
        return None
    model = (target.partition(":")[2] if scheme == "api" else target).rpartition("/")[2].lower()
    named = (family for family, pattern in _FAMILIES.items() if re.search(pattern, model))
    return next(named, _PROGRAM_FAMILIES.get(scheme))
