"""The replay test between two batches of decisions."""
