"""The job: one worker, then the referee."""
