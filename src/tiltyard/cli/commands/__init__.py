"""One module per command group. Each has an `app` and imports the library inside its commands."""
