"""Who can judge: a model, an agent program, a command, or a Python callable."""
