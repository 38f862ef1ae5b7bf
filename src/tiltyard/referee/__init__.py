"""The referee: it gathers its own evidence about a patch, and believes nothing that a worker says."""
