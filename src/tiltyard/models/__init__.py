"""Provider calls and prices."""
