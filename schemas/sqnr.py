"""What measuring noise needs, be it to tune a graph or to verify a file."""

import itertools
import math

from schemas import ops
from schemas.graph import Array

HUGE = 1e30  # kernels clamp infinity to the largest float, so all beyond this count as equal
EXTREME_DB = 150.0  # stands for infinity, which JSON lacks


def decibels(signal: float, noise: float) -> float:
    if not (signal and noise):
        return -EXTREME_DB if noise else EXTREME_DB
    return min(max(10 * (math.log10(signal) - math.log10(noise)), -EXTREME_DB), EXTREME_DB)


def seams_of(array: Array) -> dict[int, list[int]]:
    """By axis, the indices at which tensors were joined into it."""
    axes = list(range(array.rank))
    while (op := array.made_by(ops.TRANSPOSE)) and (order := op.inputs[1].data) is not None:
        array, axes = op.inputs[0], [int(order[axis]) for axis in axes]
    if not (op := array.made_by(ops.CONCATENATION)):
        return {}
    axis = op.options["axis"] % array.rank
    lengths = [size for part in op.inputs if isinstance(size := part.shape[axis], int)]
    if len(lengths) < len(op.inputs):
        return {}
    return {axes.index(axis): list(itertools.accumulate(lengths[:-1]))}
