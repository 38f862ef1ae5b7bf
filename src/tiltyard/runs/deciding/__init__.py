"""From a round's attempts to a decision: the stated rule, the judge and panels."""
