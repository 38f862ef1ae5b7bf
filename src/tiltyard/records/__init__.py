"""Frozen, typed records. No I/O."""
