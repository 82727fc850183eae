"""Runs a file and compares it with its reference, for `convert()` and for `validate()`."""
