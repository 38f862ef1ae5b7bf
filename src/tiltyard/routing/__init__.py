"""Who gets the next task."""
