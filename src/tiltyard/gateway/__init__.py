"""An OpenAI-compatible gateway that serves rollouts."""
