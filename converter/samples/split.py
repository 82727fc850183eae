"""Opens the samples, and shares them out between calibration and verification."""

from typing import NamedTuple

from converter.options.groups import Data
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
    if given or not calibration:
        return SampleSplit(calibration if calibrates else {}, given)
    most, few = {}, {}
    for key, samples in calibration.items():
        most[key], few[key] = hold_out(samples)
    if not calibrates:
        return SampleSplit({}, few, "calibration samples")
    if all(most.values()):
        return SampleSplit(most, few, "held-out calibration samples")
    return SampleSplit(calibration, few, "calibration sample, which flatters the figures")


def split_for_tuning(samples: Samples) -> tuple[Samples, Samples]:
    """Those that shape the candidates, and those that judge them. A handful has to do both."""
    if len(samples) < 8:
        return samples, samples
    return hold_out(samples, JUDGING)


def hold_out(samples: Samples, quota: tuple[int, int] = HELD_OUT) -> tuple[Samples, Samples]:
    """Most of the samples, and an evenly spread few."""
    total = len(samples)
    count = min(max(total // quota[0], 1), quota[1])
    few = [(2 * index + 1) * total // (2 * count) for index in range(count)]
    return samples.subset(sorted({*range(total)} - {*few})), samples.subset(few)
