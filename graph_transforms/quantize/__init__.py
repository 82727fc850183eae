"""Full-integer quantization: decide which ops and grids, then rewrite."""
