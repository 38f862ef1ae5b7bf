"""Ranking what passed, with few judge calls."""
