"""Opens the samples, and shares them out between calibration and verification."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from converter.options.groups import Data
from converter.samples import InputSpec, Sample, Samples, open_samples
from schemas import dims
from schemas.builder.arrange import TO_NHWC
from schemas.graph import Graph
from schemas.quantization import QuantizedType

HELD_OUT, JUDGING = (10, 16), (3, 32)  # one in so many, and at most so many


@dataclass(frozen=True)
class Datasets:
    calibration: Samples | None = None
    verification: Samples | None = None
    origin: str = ""  # of the verification samples
    opened: tuple[Samples, ...] = ()

    @property
    def notes(self) -> list[str]:
        return [note for samples in self.opened for note in samples.notes]

    @property
    def warnings(self) -> list[str]:
        return [warning for samples in self.opened for warning in samples.warnings]


@contextmanager
def open_datasets(data: Data, graph: Graph, *, calibrates: bool) -> Iterator[Datasets]:
    """Samples are held out even with verification off, so that it never changes the file."""
    ports = [
        InputSpec(name, dims.open_as(None, x.shape), x.dtype)
        for name, x in graph.named_inputs.items()
    ]
    with ExitStack() as stack:
        calibration, given = (
            None
            if source is None
            else stack.enter_context(
                open_samples(source, ports, data.pictures, data.max_samples, what=what)
            )
            for what, source in (("calibration", data.calibration), ("samples", data.samples))
        )
        opened = tuple(filter(None, (calibration, given)))
        if given or not calibration:
            yield Datasets(calibration, given, "given samples", opened)
        elif not calibrates:
            yield Datasets(None, hold_out(calibration)[1], "calibration samples", opened)
        elif len(calibration) == 1:
            origin = "calibration sample, which flatters the figures"
            yield Datasets(calibration, calibration, origin, opened)
        else:
            yield Datasets(*hold_out(calibration), "held-out calibration samples", opened)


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


def channels_last(samples: Samples, names: Collection[str]) -> Samples:
    return samples.mapped(partial(_transposed, names))


def dequantized(samples: Samples, grids: Mapping[str, QuantizedType]) -> Samples:
    """With real values for the inputs that the source takes as codes."""
    return samples.mapped(partial(_dequantized, grids))


def _dequantized(grids: Mapping[str, QuantizedType], sample: Sample) -> Sample:
    return {name: grids[name].dequantize(x) if name in grids else x for name, x in sample.items()}


def _transposed(names: Collection[str], sample: Sample) -> Sample:
    return {name: x.transpose(TO_NHWC) if name in names else x for name, x in sample.items()}
