"""uint64, which LiteRT can only move and reinterpret, computed in int64."""

import numpy as np

from schemas import builder as b
from schemas import ops
from schemas.graph import FLOAT32, INT64, Array, DType
from schemas.ops.spec import SAME_SCALE, OpSpec

UINT32, UINT64 = np.dtype("uint32"), np.dtype("uint64")
# With a sign or without, these give the same bits.
_MODULAR = "ADD SUB MUL NEG SUM REDUCE_PROD CUMSUM EQUAL NOT_EQUAL"
# These only compare, so they are right once the top bit is flipped.
_ORDERED = (
    "LESS LESS_EQUAL GREATER GREATER_EQUAL MAXIMUM MINIMUM REDUCE_MAX REDUCE_MIN TOPK_V2 "
    "ARG_MAX ARG_MIN"
)


def is_exact_with_sign(spec: OpSpec) -> bool:
    return spec.result is SAME_SCALE or spec.name in f"{_MODULAR} {_ORDERED}".split()


def flipped_for(spec: OpSpec, x: Array) -> Array:
    """Its own inverse."""
    return ops.ADD(x, np.iinfo(INT64).min) if spec.name in _ORDERED.split() else x


def converted(x: Array, dtype: DType) -> Array:
    """A cast that may be from or to uint64."""
    if x.dtype == UINT64 and dtype.kind == "f":
        signed = b.cast(b.bitcast(x, INT64), FLOAT32)
        return b.cast(ops.SELECT_V2(ops.LESS(signed, 0), ops.ADD(signed, 2.0**64), signed), dtype)
    if x.dtype.kind == "f" and dtype == UINT64:
        x = b.cast(x, FLOAT32)
        x = ops.SELECT_V2(ops.LESS(x, 2.0**63), x, ops.SUB(x, 2.0**64))
    return b.wrapped(x, dtype)
