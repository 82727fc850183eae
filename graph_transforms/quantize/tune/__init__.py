"""Makes a float graph quantize better, by measuring it. Trained grids are never touched."""
