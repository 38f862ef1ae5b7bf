"""The release gate: compare, drift, trial and rollout."""
