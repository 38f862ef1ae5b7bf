"""Many tasks at once: mining them from history, and running them as a batch."""
