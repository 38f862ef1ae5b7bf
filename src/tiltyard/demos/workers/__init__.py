"""Stand-alone programs that the demos run as `cmd:` workers. None is a model, and none imports Tiltyard."""
