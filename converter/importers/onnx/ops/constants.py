"""Ops that make a tensor from numbers or from a shape."""

from collections.abc import Sequence

import numpy as np

from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import dims
from schemas.diagnostics import InvalidOperands
from schemas.graph import FLOAT32, INT64, Array, constant


@lowers("Constant")
def literal(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Array:
    for numbers, dtype in (
        (value_float, FLOAT32),
        (value_floats, FLOAT32),
        (value_int, INT64),
        (value_ints, INT64),
    ):
        if numbers is not None:
            return constant(numbers, dtype)
    if value is None:
        raise InvalidOperands("it has no value")
    return value


@lowers("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    return b.broadcast_to(b.reshape(value, ()) if value else constant(0.0), b.as_sizes(shape))


@lowers("Shape")
def shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return constant(np.array(x.shape[start:end], object), INT64)


@lowers("Size")
def size(x: Array) -> Array:
    return constant(np.array(dims.product(x.shape), object), INT64)


@lowers("Range")
def arange(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    return b.arange(start, limit, delta)
