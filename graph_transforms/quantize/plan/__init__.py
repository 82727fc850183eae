"""Decides the precision of each operator, and the grid of each array."""
