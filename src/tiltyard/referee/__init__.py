"""Gathering evidence about a patch."""
