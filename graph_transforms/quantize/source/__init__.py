"""What becomes of the source's own roundings, codes and float16 weights."""
