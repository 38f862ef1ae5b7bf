"""One module per `tiltyard demo` scenario."""
