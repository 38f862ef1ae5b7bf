"""The back ends that confine a command."""
