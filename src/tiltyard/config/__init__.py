"""Settings, and the trust that makes them apply."""
