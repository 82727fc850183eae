"""The fuzzer. `python -m tools.fuzz --help` tells how to run it."""
