"""Inputs for calibration and verification, from files, folders, iterables and pictures."""

from converter.samples.sample import InputSpec, Sample, Samples

__all__ = ["InputSpec", "Sample", "Samples"]
