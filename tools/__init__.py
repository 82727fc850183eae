"""Benchmarks, the fuzzer, and generators of examples, fixtures and doc tables."""
