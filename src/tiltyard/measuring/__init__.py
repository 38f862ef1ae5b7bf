"""Telling a real speed-up from noise."""
