"""The lowest and highest value of every float activation."""

from collections.abc import Mapping

import numpy as np

from graph_transforms.context import Calibrator
from schemas import ops
from schemas.graph import FLOAT32, Array, Graph, Values
from schemas.quantization import MinMax

Extremes = dict[Array, Values]  # a row of minima and one of maxima; see Calibrator.extremes


def measure_extremes(graph: Graph, calibrator: Calibrator, *, by_channel: bool = False) -> Extremes:
    """NaN and infinite extremes are returned as they are."""
    known = widened_constants(graph)
    computed = [*graph.inputs, *(array for op in graph.operators() for array in op.outputs)]
    arrays = [array for array in computed if array.dtype == FLOAT32 and array not in known]
    found: Extremes = {}
    for rows in calibrator.extremes(graph, arrays, by_channel):
        for array, ends in zip(arrays, rows, strict=True):
            ends = ends if array.rank and isinstance(array.shape[-1], int) else _overall(ends)
            low, high = found.get(array, ends)
            found[array] = np.stack([np.minimum(low, ends[0]), np.maximum(high, ends[1])])
    # Only an array that was always empty has its minimum above its maximum.
    return known | {a: np.where(ends[0] > ends[1], 0.0, ends) for a, ends in found.items()}


def ranges_of(extremes: Mapping[Array, Values]) -> dict[Array, MinMax]:
    return {array: MinMax(*_overall(ends).ravel().tolist()) for array, ends in extremes.items()}


def _overall(ends: Values) -> Values:
    return np.array([[ends[0].min()], [ends[1].max()]])


def widened_constants(graph: Graph) -> Extremes:
    """XNNPACK unpacks these inside their readers, and leaves them undefined as outputs."""
    found = {}
    for op in graph.operators():
        if op.spec is ops.DEQUANTIZE and (x := op.inputs[0]).data is not None:
            reals = x.quantization.dequantize(x.data) if x.quantization else x.data
            found[op.output] = np.reshape(MinMax.of(reals), (2, 1))
    return found
