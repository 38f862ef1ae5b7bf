"""The live dashboard and blind review."""
