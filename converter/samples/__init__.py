"""Inputs for calibration and verification, from files, folders, iterables and pictures."""

from converter.samples.pictures import Pictures
from converter.samples.sample import Port, Sample, Samples
from converter.samples.sources import open_samples

__all__ = ["Pictures", "Port", "Sample", "Samples", "open_samples"]
