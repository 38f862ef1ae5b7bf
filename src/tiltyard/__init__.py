"""Tiltyard races workers on a task, referees them, and learns who should get the next one."""
