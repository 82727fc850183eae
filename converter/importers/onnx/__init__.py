"""The ONNX frontend. This file imports nothing, so that the reference can start first."""
