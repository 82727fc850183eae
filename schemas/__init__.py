"""What a model is: the graph, the op table, the builder and the per-op quantization rules."""
