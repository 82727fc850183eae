"""Graph in, Graph out. Nothing here knows of files, runtimes or source formats."""
