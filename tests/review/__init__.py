"""A package, so that the browser closes after its last test."""
