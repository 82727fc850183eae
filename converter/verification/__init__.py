"""Runs a written file in LiteRT and compares it with its source.

The reference works in the background, between these calls:

    with Verifier(OnnxReference(source, selection)) as verifier:  # or Verifier(), for other formats
        model = ...  # import
        verifier.expect(model, samples, "held-out calibration samples")  # or .expect(model)
        ...  # rewrite the model, and write it to `path`
        verification = verifier.verify(path, model, How(nhwc=names, rounds=True))
"""

from converter.verification.litert import TfliteReference
from converter.verification.references import GraphReference, OnnxReference, Reference
from converter.verification.results import How, OutputFigures, Verification
from converter.verification.seeds import seeded_samples
from converter.verification.verifier import Verifier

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
