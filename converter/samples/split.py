"""Opens the samples, and shares them out between calibration and verification."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from converter.options.groups import Data
from converter.samples.choice import spread
from converter.samples.sample import BySignature, Samples
from converter.samples.signatures import input_specs, open_by_signature
from converter.samples.storage import Spool
from schemas.diagnostics import Diagnostics
from schemas.graph import Model

HELD_OUT, JUDGING = (10, 16), (3, 32)  # one in so many, and at most so many


class SampleSplit(NamedTuple):
    """A signature that has no samples is left out."""

    calibration: BySignature
    verification: BySignature
    origin: str = "given samples"  # of those for verification
    is_constant: bool = False  # those of a signature are, so figures from them mean little
    files: Sequence[Path] = ()  # that hold samples of either kind


def split_samples(
    data: Data, model: Model, spool: Spool, log: Diagnostics, *, calibrates: bool
) -> SampleSplit:
    """Samples are held out even with verification off, so that it never changes the file."""
    specs = input_specs(model)

    def opened(option: str, source: object) -> dict[str, Samples]:
        if source is None:
            return {}
        return open_by_signature(source, model, specs, data, spool, log.about("samples", option))

    calibration = opened("calibration", data.calibration)
    given = opened("samples", data.samples)
    files = [file for each in (*calibration.values(), *given.values()) for file in each.files]
    is_used = calibrates or not given
    is_flat = is_used and warn_if_constant(calibration, log.about("samples", "calibration"))
    if given or not calibration:
        is_flat = warn_if_constant(given, log.about("samples", "samples"))
        return SampleSplit(
            calibration if calibrates else {}, given, "given samples", is_flat, files
        )
    most, few = {}, {}
    for key, samples in calibration.items():
        most[key], few[key] = hold_out(samples)
    is_flat = is_flat or warn_if_constant(few, log.about("samples", "held-out samples"))
    if not calibrates:
        most, origin = {}, "calibration samples"
    elif all(most.values()):
        origin = "held-out calibration samples"
    else:
        most, origin = calibration, "calibration sample, which flatters the figures"
    return SampleSplit(most, few, origin, is_flat, files)


def warn_if_constant(by_signature: BySignature, log: Diagnostics) -> bool:
    """Whether the samples of any signature are so."""
    causes = {key: cause for key, each in by_signature.items() if (cause := _sameness(each))}
    for key, cause in causes.items():
        place = f" for signature {key!r}" if len(by_signature) > 1 else ""
        log.warn(
            f"{cause}{place}, so ranges and figures measured on them say little about real data. "
            "Give varied, typical inputs"
        )
    return bool(causes)


def _sameness(samples: Samples) -> str | None:
    """One input that varies is enough, so with real data this reads two samples."""
    first = samples[0]
    are_equal = are_flat = True
    for index in range(len(samples)):
        sample = samples[index] if index else first
        for name, values in sample.items():
            is_same = np.array_equal(values, first[name])
            are_equal &= is_same
            # A lone number can vary only from sample to sample.
            are_flat &= bool((values == values.flat[0]).all()) if values.size > 1 else is_same
        if not (are_equal or are_flat):
            return None
    if not first or (len(samples) == 1 and all(x.size == 1 for x in first.values())):
        return None
    if are_equal and not any(x.any() for x in first.values()):
        return "the samples are all zero"
    if are_flat:
        return "the samples are constant"
    return "the samples are all equal" if len(samples) > 1 else None


def split_for_tuning(samples: Samples) -> tuple[Samples, Samples]:
    """Those that shape the candidates, and those that judge them. A handful has to do both."""
    if len(samples) < 8:
        return samples, samples
    return hold_out(samples, JUDGING)


def hold_out(samples: Samples, quota: tuple[int, int] = HELD_OUT) -> tuple[Samples, Samples]:
    """Most of the samples, and an evenly spread few."""
    total = len(samples)
    count = min(max(total // quota[0], 1), quota[1])
    few = spread(total, count)
    return samples.subset(sorted({*range(total)} - {*few})), samples.subset(few)
