"""Batches of tasks, written or mined from history."""
