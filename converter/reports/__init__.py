"""What users are told of a model: as data, as text, as a page and as a drawing."""
