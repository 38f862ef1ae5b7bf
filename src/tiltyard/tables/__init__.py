"""Reading the files that users save."""
