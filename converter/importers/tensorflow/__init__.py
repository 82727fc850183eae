"""Reads a TensorFlow model into graphs of TFLite builtins."""
