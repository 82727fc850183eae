"""Quantization: decide which ops and grids, then rewrite. driver.py is the whole story."""
