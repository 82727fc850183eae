"""The gate for .tflite files from any tool. `gate.check_files` is the whole story."""
