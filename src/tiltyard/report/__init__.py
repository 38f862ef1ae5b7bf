"""Evidence rendered as HTML."""
