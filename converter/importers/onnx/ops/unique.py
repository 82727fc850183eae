"""Unique, by comparing every item with every other. TFLite's own op neither sorts nor counts."""

from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import dims, ops
from schemas.diagnostics import UnsupportedNode
from schemas.graph import INT32, INT64, Array

MOST_COMPARISONS = 2**24


@lowers("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> list[Array]:
    items = b.reshape(x, [dims.product(x.shape)]) if axis is None else b.move_axis(x, axis, 0)
    count, width = items.shape[0], dims.product(items.shape[1:])
    if dims.nominal_size((count, count, width)) > MOST_COMPARISONS:
        raise UnsupportedNode(f"it would take more than {MOST_COMPARISONS} comparisons")
    ours, theirs = b.reshape(items, (count, 1, width)), b.reshape(items, (1, count, width))
    differs = ops.NOT_EQUAL(ours, theirs)
    same = b.cast(ops.LOGICAL_NOT(ops.REDUCE_ANY(differs, [2])), INT32)
    is_first = ops.EQUAL(ops.ARG_MAX(same, [1], output_type=INT32), b.positions(count))
    firsts = b.squeeze(ops.WHERE(is_first), 1)
    if sorted:  # by the number of smaller items; the first entry that differs decides
        decisive = b.expand_dims(ops.ARG_MAX(b.cast(differs, INT32), [2]), 2)
        smaller = b.take_along_axis(b.cast(ops.LESS(theirs, ours), INT32), decisive, 2)
        ranks = ops.GATHER(ops.SUM(smaller, (1, 2)), firsts)
        _, order = ops.TOPK_V2.results(ops.NEG(ranks), firsts.shape[0])
        firsts = ops.GATHER(firsts, order)
    members, values = ops.GATHER(same, firsts), ops.GATHER(items, firsts)
    values = values if axis is None else b.move_axis(values, 0, axis)
    return [values, firsts, ops.ARG_MAX(members, [0]), b.cast(ops.SUM(members, [1]), INT64)]
