"""The release policy: its keys, reading it from a file, and drafting one from results."""
