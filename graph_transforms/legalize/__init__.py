"""Leaves only what the target has kernels for, or says what is in the way."""
