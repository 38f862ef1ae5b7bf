"""What runs teach the router, and what they have cost."""
