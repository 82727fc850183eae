"""Writes a Model as a .tflite flatbuffer."""

from converter.exporter.runtime import min_runtime_version
from converter.exporter.tables import write_model

__all__ = ["min_runtime_version", "write_model"]
