"""Which comparisons to ask for, and what they add up to. Pure: no I/O, and seeded."""
