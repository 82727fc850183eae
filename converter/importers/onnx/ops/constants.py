"""Ops that make a tensor from numbers, from a shape or at random."""

from collections.abc import Sequence

import numpy as np

from converter.importers.onnx.protos import TensorProto
from converter.importers.onnx.registry import lowers
from converter.importers.onnx.storage import computed_type
from schemas import builder as b
from schemas import dims, ops
from schemas.diagnostics import InvalidOperands
from schemas.dims import Dim
from schemas.graph import FLOAT32, INT64, Array, constant
from schemas.ops.spec import OpSpec

lowers("Range", ignores=["stash_type"])(b.arange)
lowers("Size")(lambda x: constant(np.array(dims.product(x.shape), object), INT64))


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


def _drawn(spec: OpSpec, shape: Sequence[Dim], scale: float = 1, offset: float = 0) -> Array:
    noise = b.scale(spec(np.array(shape, object)), scale)
    return ops.ADD(noise, offset) if offset else noise


# No other runtime could repeat the draws of a `seed`, and every float `dtype` becomes float32.
@lowers("RandomNormal", "RandomNormalLike", ignores=["seed", "dtype"])
def normal(
    like: Array | None = None, *, shape: Sequence[int] = (), mean: float = 0.0, scale: float = 1.0
) -> Array:
    return _drawn(ops.RANDOM_STANDARD_NORMAL, like.shape if like else shape, scale, mean)


@lowers("RandomUniform", "RandomUniformLike", ignores=["seed", "dtype"])
def uniform(
    like: Array | None = None, *, shape: Sequence[int] = (), low: float = 0.0, high: float = 1.0
) -> Array:
    return _drawn(ops.RANDOM_UNIFORM, like.shape if like else shape, high - low, low)


@lowers("Bernoulli", ignores=["seed"])
def bernoulli(chance: Array, *, dtype: int = TensorProto.FLOAT) -> Array:
    return b.cast(ops.LESS(_drawn(ops.RANDOM_UNIFORM, chance.shape), chance), computed_type(dtype))


@lowers("Multinomial", ignores=["seed"])
def multinomial(logits: Array, *, sample_size: int = 1, dtype: int = TensorProto.INT32) -> Array:
    if logits.rank != 2:
        raise InvalidOperands(f"the input must have 2 axes, but has {logits.rank}")
    return b.cast(ops.MULTINOMIAL(logits, sample_size), computed_type(dtype))
