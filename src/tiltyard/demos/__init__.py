"""Projects and stand-in workers that the demos send through the real code."""
