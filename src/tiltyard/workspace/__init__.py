"""Git, processes and confinement."""
