"""The keywords of `convert()` and `validate()`, each declared once."""
