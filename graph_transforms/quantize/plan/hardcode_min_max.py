"""HardcodeMinMax: spreads ranges through the ops that keep them. It fills only what is missing."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from graph_transforms.quantize.plan.precision import range_of, real_operands
from schemas import ops
from schemas.graph import FLOAT32, Array, Graph, Operator
from schemas.ops.spec import ACTIVATION_BOUNDS, BLENDED, SAME_SCALE
from schemas.quantization import MinMax


def hardcode_min_max(
    graph: Graph, known: Mapping[Array, MinMax], *, exact: bool = False
) -> dict[Array, MinMax]:
    """With `exact`, a range spreads only where every value stays on the same grid."""
    ranges, operators = dict(known), graph.operators()
    while True:
        count = len(ranges)
        for op in operators:
            lacking = [y for y in op.outputs if y.dtype == FLOAT32 and not range_of(y, ranges)]
            if lacking and (minmax := _of_result(op, ranges, exact)):
                ranges.update(dict.fromkeys(lacking, minmax))
        for op in reversed(operators):
            passes_back = op.spec.result is SAME_SCALE or op.spec.clamps
            if passes_back and len(op.outputs) == 1 and (minmax := range_of(op.output, ranges)):
                for x in real_operands(op).values():
                    has_one_reader = len(x.consumers) + x.is_root == 1
                    if has_one_reader and not range_of(x, ranges):
                        ranges[x] = minmax
        if len(ranges) == count:
            return ranges


def share_concat_ranges(graph: Graph) -> None:
    """Overwrites the ranges around a concatenation with their union, which saves requantizing."""
    for op in graph.operators():
        parts = _joined(op) if op.spec is ops.CONCATENATION else []
        arrays = [array for array in parts if array.minmax]
        if len({array.minmax for array in arrays}) > 1:
            union = reduce(MinMax.union, filter(None, (array.minmax for array in arrays)))
            for array in arrays:
                array.minmax, array.num_bits, array.narrow_range = union, None, False


def _joined(concat: Operator) -> list[Array]:
    """The result, the parts, and what those were moved from."""
    arrays = dict.fromkeys(concat.outputs)
    pending = list(concat.inputs)
    while pending:
        if (array := pending.pop()) not in arrays:
            arrays[array] = None
            if array.producer and array.producer.spec.result is SAME_SCALE:
                pending += real_operands(array.producer).values()
    return list(arrays)


def _of_result(op: Operator, ranges: Mapping[Array, MinMax], exact: bool) -> MinMax | None:
    given = [range_of(array, ranges) for array in real_operands(op).values()]
    union = reduce(MinMax.union, filter(None, given)) if given and all(given) else None
    if op.spec.result is SAME_SCALE:
        return union if not exact or len(set(given)) == 1 else None
    if exact:
        return None
    if op.spec.result is BLENDED or op.spec is ops.MEAN:
        return union
    if fixed := op.spec.result.fixed_grid(np.dtype(np.int8)):
        return fixed.minmax
    if op.spec.clamps and union:
        return MinMax(*np.clip(union, *op.spec.clamps).tolist())
    bounds = op.spec.clamps or ACTIVATION_BOUNDS.get(op.activation or "")
    return MinMax(*bounds) if bounds and np.isfinite(bounds).all() else None
