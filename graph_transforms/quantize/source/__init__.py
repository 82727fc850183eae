"""What becomes of the source's own roundings and codes."""
