"""All that is particular to a language: one module for each, behind `protocol.Ecosystem`."""
