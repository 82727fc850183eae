"""A model's signatures, and the types and layouts of their inputs and outputs."""
