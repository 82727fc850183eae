"""The grids of weights and biases. They are chosen for each use, as they depend on its input."""

import numpy as np

from schemas.graph import INT32, Array, Operator, Values, constant
from schemas.quantization import SMALLEST_SCALE, QuantizedType

WEIGHT_BOUNDS = (-127, 127)  # ARM's fast kernels overflow on -128
LARGEST_BIAS = 2**30  # leaves the other half of int32 to the sum of products


def weight_grid(op: Operator, x: QuantizedType) -> QuantizedType:
    """Symmetric and per-channel. A channel's scale widens until its bias fits."""
    weights, axis = _data(op.inputs[1]), op.spec.operand(1).channel_axis
    others = tuple(i for i in range(weights.ndim) if i != axis)
    scales = np.maximum(weights.max(others), -weights.min(others)) / np.float64(WEIGHT_BOUNDS[1])
    if (bias := bias_of(op)) is not None:
        scales = np.maximum(scales, np.abs(_data(bias)) / (x.scale * LARGEST_BIAS))
    floor = max(scales.max() * 2**-20, SMALLEST_SCALE)  # for channels that are all zero
    return QuantizedType.of(np.int8, np.maximum(scales, floor), 0, axis, WEIGHT_BOUNDS)


def bias_grid(x: QuantizedType, weights: QuantizedType) -> QuantizedType:
    axis = None if weights.axis is None else 0
    return QuantizedType.of(INT32, np.multiply(weights.scales, x.scale), 0, axis)


def bias_of(op: Operator) -> Array | None:
    return op.inputs[-1] if op.spec.operand(len(op.inputs) - 1).role == "bias" else None


def on_grid(array: Array, grid: QuantizedType) -> Array:
    codes = constant(grid.quantize(_data(array)), name=array.name)
    codes.quantization = grid
    return codes


def _data(array: Array) -> Values:
    assert array.data is not None
    return array.data
