"""Runs a written file in LiteRT and compares it with its source.

The reference works in the background, between these calls:

    with Verifier(OnnxReference(source, selection)) as verifier:  # or Verifier(), for other formats
        model = ...  # import
        verifier.expect(model, samples, "held-out calibration samples")  # or .expect(model)
        ...  # rewrite the model, and write it to `path`
        verification = verifier.verify(path, model, How(nhwc=names, rounds=True))
"""

from converter.comparison.references import GraphReference
from converter.comparison.seeds import seeded_samples
from converter.comparison.verifier import Verifier
from converter.importers.onnx.reference import OnnxReference
from converter.importers.tflite.reference import TfliteReference
from converter.reports.verification import How, OutputFigures, Verification
from converter.runtimes.reference import Reference

__all__ = [
    "GraphReference",
    "How",
    "OnnxReference",
    "OutputFigures",
    "Reference",
    "TfliteReference",
    "Verification",
    "Verifier",
    "seeded_samples",
]
