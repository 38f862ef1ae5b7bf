"""The task loop: route, attempt, decide."""
