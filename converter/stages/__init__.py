"""The steps of pipeline.py that are too long to stand in it."""
