"""Jobs: self-contained, serialisable pieces of work that return evidence, here or on a cluster."""
