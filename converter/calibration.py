"""Measures the range of every float activation, by running the model in LiteRT."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from converter.exporter import write_model
from converter.runtimes import Child, Crashed, RuntimeFailure
from converter.samples import Sample, Samples
from schemas import builder as b
from schemas import ops
from schemas.errors import InputError, VerificationError
from schemas.graph import FLOAT32, Array, Graph, Model
from schemas.quantization import MinMax

PROBE = "probe"


def calibrate(
    model: Model, samples: Samples | Sequence[Sample], *, progress: bool
) -> dict[Array, MinMax]:
    """Ranges in the first signature. NaN and infinite extremes are returned as they are."""
    if not len(samples):
        raise InputError("There are no samples to calibrate on. Give at least one.")
    graph = next(iter(model.signatures.values()))
    with tempfile.TemporaryDirectory(prefix="toucan-") as folder, Child() as child:
        probe, measured = _probe(graph)
        path = Path(folder, "probe.tflite")
        with path.open("wb") as file:
            write_model(Model({PROBE: probe}), file)
        answers: Iterable[dict[str, MinMax]] = _measure(child, path, graph, samples)
        if progress:
            from tqdm import tqdm

            answers = tqdm(answers, "Calibrating", len(samples), leave=False, unit="sample")
        lows, highs = np.full(len(measured), np.inf), np.full(len(measured), -np.inf)
        for extremes in answers:
            seen = [extremes.get(name, (np.inf, -np.inf)) for name in measured]
            low, high = np.reshape(seen, (-1, 2)).T
            lows, highs = np.minimum(lows, low), np.maximum(highs, high)
    return _widened_constants(graph) | {
        array: MinMax(0.0, 0.0) if low > high else MinMax(low, high)  # it was always empty
        for array, low, high in zip(measured.values(), lows.tolist(), highs.tolist(), strict=True)
    }


def _widened_constants(graph: Graph) -> dict[Array, MinMax]:
    """XNNPACK unpacks these inside their readers, and leaves them undefined as outputs."""
    return {
        op.output: MinMax.of(x.quantization.dequantize(x.data) if x.quantization else x.data)
        for op in graph.operators()
        if op.spec is ops.DEQUANTIZE and (x := op.inputs[0]).data is not None
    }


def _probe(graph: Graph) -> tuple[Graph, dict[str, Array]]:
    """A copy with every activation as an output, and the arrays that those stand for."""
    probe = graph.copy()
    twins = dict(zip(graph.arrays(), probe.arrays(), strict=True))
    for array, twin in twins.items():
        if array.trained and array.data is None:  # a trained range may stand in for a ReLU
            twins[array] = b.clamp(twin, *array.trained.minmax)
            probe.replace(twin, twins[array])
    known = _widened_constants(graph)
    computed = [*graph.inputs, *(array for array in twins if array.producer)]
    activations = (a for a in computed if a.dtype == FLOAT32 and a not in known)
    measured = {str(number): array for number, array in enumerate(activations)}
    if measured:
        probe.output_names, probe.outputs = list(measured), [twins[a] for a in measured.values()]
        probe.relink()
    return probe, measured


def _measure(
    child: Child, path: Path, graph: Graph, samples: Samples | Sequence[Sample]
) -> Iterator[dict[str, MinMax]]:
    def read(index: int) -> Sample:
        sample, ports = samples[index], zip(graph.input_names, graph.inputs, strict=True)
        return {name: np.asarray(sample[name], array.dtype, "C") for name, array in ports}

    child.send("load_litert", str(path), True)
    sample = read(0)
    try:
        child.receive()
        child.call("allocate", PROBE, {name: x.shape for name, x in sample.items()})
    except RuntimeFailure as error:
        raise VerificationError(f"LiteRT cannot load the model to calibrate it: {error}") from None
    for number in range(1, len(samples) + 1):
        child.send("extremes", PROBE, sample)
        if number < len(samples):
            sample = read(number)  # while the child runs the one before
        try:
            yield child.receive()
        except Crashed as error:
            raise VerificationError(f"LiteRT failed during calibration: {error}") from None
        except RuntimeFailure as error:
            raise InputError(
                f"The model cannot run on calibration sample {number}: {error}. "
                "Check that the sample's sizes and indices suit the model."
            ) from None
