"""Agent programs, models and commands that attempt tasks."""
