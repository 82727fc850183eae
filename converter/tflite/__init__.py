"""The file format: its reader and its writer, and what may go with a file."""
