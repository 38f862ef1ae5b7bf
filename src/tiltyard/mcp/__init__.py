"""Tiltyard as a Model Context Protocol server."""
