"""The frontend for .tflite files."""
