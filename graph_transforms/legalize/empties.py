"""Kernels mishandle arrays with no elements, so what is known to be empty is worked out here."""

import numpy as np

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import INT32, Array, Graph, Operator, constant, upstream
from schemas.ops.spec import TABLE

RULES = Rules()


def remove_empties(graph: Graph) -> None:
    RULES.apply(graph)
    graph.set_outputs([_readable(array) for array in graph.outputs])


@RULES.on(*TABLE.values())
def name_empty_results(op: Operator) -> list[Array] | None:
    """op(x) -> an empty constant, where the results have no elements."""
    if not all(0 in y.shape and dims.is_static(y.shape) and not y.quantization for y in op.outputs):
        return None
    return [constant(np.zeros(dims.fixed(y.shape)), y.dtype) for y in op.outputs]


@RULES.on(ops.BATCH_MATMUL, ops.PAD, ops.PADV2)
def fill_from_nothing(op: Operator) -> Array | None:
    """PAD(empty) -> BROADCAST_TO(fill), and BATCH_MATMUL(empty, y) -> BROADCAST_TO(0)."""
    if 0 not in op.inputs[0].shape or 0 in op.output.shape:
        return None
    fill = op.inputs[2] if len(op.inputs) > 2 else constant(0, op.output.dtype)
    return b.broadcast_to(fill, op.output.shape)


def _may_turn_out_empty(array: Array) -> bool:
    """With a size that depends on data, or after a slice whose start is computed."""
    is_verbatim = array.producer and array.producer.is_verbatim
    if dims.is_static(array.shape) or array.quantization or is_verbatim:
        return False
    unsure = (dim for dim in array.shape if dims.lowest(dim) < 1)
    if any(symbol.origin for dim in unsure for symbol in dims.symbols_in(dim)):
        return True
    cuts = (op for op in upstream([array]) if op.spec is ops.STRIDED_SLICE)
    counts = {dim for op in cuts if op.inputs[1].sizes is not None for dim in op.output.shape}
    return not dims.is_static(counts.intersection(array.shape))


def _readable(array: Array) -> Array:
    """LiteRT's Python interface cannot return an empty constant, but an empty SLICE it can.

    Nor can it return an empty result that a kernel sized as it ran, so a TRANSPOSE copies that.
    """
    result = Array(array.dtype, array.shape, array.name)
    if _may_turn_out_empty(array) and array.producer and array.producer.spec is not ops.TRANSPOSE:
        operands = [array, constant(range(array.rank), INT32)]
        return Operator(ops.TRANSPOSE, operands, [result], {}, array.producer.origins).output
    if array.data is None or array.data.size:
        return array
    if array.dtype == np.float16:  # SLICE has no kernel for it
        wide = _readable(constant(array.data, np.int64))  # a GPU would take a float, and crash
        return Operator(ops.CAST, [wide], [result], {"dtype": array.dtype}).output
    whole = constant(np.zeros([size or 1 for size in array.data.shape]), array.dtype)
    start = constant([0] * array.rank, INT32)
    return Operator(ops.SLICE, [whole, start, b.shape_of(array, INT32)], [result], {}).output
