"""Writes a Model as a .tflite flatbuffer."""

from converter.exporter.tables import min_runtime_version, write_model

__all__ = ["min_runtime_version", "write_model"]
