"""Toucan converts models to verified TFLite files."""
