"""One importer for each source format. Each builds a correct graph in the source's axis order."""
