"""Random numbers. A seed is dropped: no other runtime could repeat the source's draws."""

from collections.abc import Sequence

import numpy as np

from converter.importers.onnx.protos import TensorProto
from converter.importers.onnx.registry import lowers
from converter.importers.onnx.storage import computed_type
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import InvalidOperands
from schemas.dims import Dim
from schemas.graph import Array
from schemas.ops.spec import OpSpec


def _drawn(spec: OpSpec, shape: Sequence[Dim], scale: float = 1, offset: float = 0) -> Array:
    noise = b.scale(spec(np.array(shape, object)), scale)
    return ops.ADD(noise, offset) if offset else noise


# `dtype` names a float type, and all of those are computed in float32.
@lowers("RandomNormal", "RandomNormalLike")
def normal(
    like: Array | None = None,
    *,
    shape: Sequence[int] = (),
    mean: float = 0.0,
    scale: float = 1.0,
    dtype: int = TensorProto.FLOAT,
    seed: float = 0.0,
) -> Array:
    return _drawn(ops.RANDOM_STANDARD_NORMAL, like.shape if like else shape, scale, mean)


@lowers("RandomUniform", "RandomUniformLike")
def uniform(
    like: Array | None = None,
    *,
    shape: Sequence[int] = (),
    low: float = 0.0,
    high: float = 1.0,
    dtype: int = TensorProto.FLOAT,
    seed: float = 0.0,
) -> Array:
    return _drawn(ops.RANDOM_UNIFORM, like.shape if like else shape, high - low, low)


@lowers("Bernoulli")
def bernoulli(chance: Array, *, dtype: int = TensorProto.FLOAT, seed: float = 0.0) -> Array:
    return b.cast(ops.LESS(_drawn(ops.RANDOM_UNIFORM, chance.shape), chance), computed_type(dtype))


@lowers("Multinomial")
def multinomial(
    logits: Array, *, sample_size: int = 1, dtype: int = TensorProto.INT32, seed: float = 0.0
) -> Array:
    if logits.rank != 2:
        raise InvalidOperands(f"the input must have 2 axes, but has {logits.rank}")
    return b.cast(ops.MULTINOMIAL(logits, sample_size), computed_type(dtype))
