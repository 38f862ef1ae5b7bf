"""`show` and `resume` for each sort of run, in a module named like the run's mode."""
