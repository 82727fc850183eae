"""Inputs for calibration and verification, from files, folders, iterables and pictures."""

from converter.samples.sample import InputSpec, Sample, Samples
from converter.samples.sources import open_samples

__all__ = ["InputSpec", "Sample", "Samples", "open_samples"]
