"""Coding-agent programs, run headless."""
