"""How a bare model edits a checkout."""
