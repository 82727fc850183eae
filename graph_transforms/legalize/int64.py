"""Computes int64 values in int32 wherever that gives the same results."""

import numpy as np

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import ops
from schemas.graph import INT32, INT64, Array, Graph, Operator
from schemas.ops.spec import SAME_SCALE, TABLE, like

RULES = Rules()
KEEP_VALUES = [spec for spec in TABLE.values() if spec.result is SAME_SCALE]
MODULAR = ops.ADD, ops.SUB, ops.MUL, ops.SELECT_V2, ops.RESHAPE, ops.CONCATENATION


def narrow_int64(graph: Graph) -> None:
    RULES.apply(graph)


def _fits(x: Array) -> bool:
    if x.data is not None:
        return bool((x.data == x.data.astype(INT32)).all())
    cast = x.made_by(ops.CAST)
    return bool(cast and np.can_cast(cast.inputs[0].dtype, INT32))


def _narrowed(op: Operator) -> list[Array]:
    data = op.operands("data")
    operands = (b.cast(x, INT32) if i in data else x for i, x in enumerate(op.inputs))
    return op.spec.results(*operands, **op.options)


@RULES.on(ops.GATHER, ops.GATHER_ND)
def narrow_indices(op: Operator) -> Array | None:
    """GATHER(x, i) -> GATHER(x, int32(i))."""
    x, indices = op.inputs
    return like(op, x, b.cast(indices, INT32)) if indices.dtype == INT64 else None


@RULES.on(ops.ARG_MAX, ops.ARG_MIN)
def narrow_positions(op: Operator) -> Array | None:
    """ARG_MAX(x, int64) -> int64(ARG_MAX(x, int32))."""
    return b.cast(like(op, output_type=INT32), INT64) if op.output.dtype == INT64 else None


@RULES.on(*KEEP_VALUES, *ops.COMPARISONS, ops.FLOOR_MOD)
def narrow_small_values(op: Operator) -> list[Array] | None:
    """op(int64(x)) -> int64(op(x)), for ops that give nothing larger than their operands."""
    data = op.spec.data_operands(op.inputs)
    if not (data and op.spec.supports("i32") and all(x.dtype == INT64 and _fits(x) for x in data)):
        return None
    return [b.cast(new, old.dtype) for new, old in zip(_narrowed(op), op.outputs, strict=True)]


@RULES.on(ops.CAST)
def narrow_before_cast(op: Operator) -> Array | None:
    """int32(x + y) -> int32(x) + int32(y), as low bits depend only on low bits."""
    (x,) = op.inputs
    if x.dtype != INT64 or (source := x.made_by(ops.CAST, *MODULAR)) is None:
        return None
    if source.spec is ops.CAST:
        return b.cast(source.inputs[0], op.output.dtype) if _fits(x) else None
    return _narrowed(source)[0] if op.output.dtype == INT32 and not source.activation else None
