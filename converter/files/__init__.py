"""The files that a command writes: the model, what goes with it, and temporary ones."""
