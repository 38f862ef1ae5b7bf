"""Where install.sh puts things."""

from tests.support.needs import PROJECT

LIVE = PROJECT / ".tools" / "live"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
PROGRAMS = ("claude", "codex", "gemini", "opencode", "aider")
