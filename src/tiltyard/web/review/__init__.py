"""Blind review: people choose between two outputs without knowing whose they are."""
