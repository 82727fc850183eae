"""Runs every row of the op table on a runtime, to hold our tables to what it really does."""
