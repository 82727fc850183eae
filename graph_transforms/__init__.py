"""Model in, Model out. Nothing here knows of files, runtimes or source formats."""
