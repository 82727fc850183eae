"""Reads an ONNX model into a graph of TFLite builtins."""
