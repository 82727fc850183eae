"""Quantization that is part of the source."""

from typing import Any

from schemas import ops
from schemas.builder.arithmetic import clamp
from schemas.builder.arrange import reshape
from schemas.graph import Array, constant
from schemas.quantization import TrainedGrid


def fake_quant(x: Array, simulated: Array, trained: TrainedGrid | None) -> Array:
    """`simulated` is `x` rounded as the source does it, by plain float ops.

    `trained` is None where the grid follows the data. A constant is rounded at once, and keeps its
    grid through the ops that only move it.
    """
    if simulated.data is None:
        return ops.FAKE_QUANT(x, simulated, trained=trained)
    rounded = constant(simulated.data, name=x.name)
    rounded.trained = trained
    return rounded


def along(values: Array, axis: int | None, rank: int) -> Array:
    """One value, or a vector that is to broadcast along an axis."""
    return reshape(values, [] if axis is None else [-1, *[1] * (rank - 1 - axis % rank)])


def round_ties(x: Array, *, upward: bool) -> Array:
    """Ties go toward plus infinity, or else to the even neighbour."""
    return ops.FLOOR(ops.ADD(x, 0.5)) if upward else ops.ROUND(x)


def whole_steps(steps: Array, low: Any, high: Any, *, upward: bool = False) -> Array:
    return clamp(round_ties(steps, upward=upward), low, high)
