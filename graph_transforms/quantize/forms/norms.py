"""Normalizations and quotients, in forms whose integer kernels cannot fail."""

import math
from collections.abc import Callable

from graph_transforms.modes import INTEGER_MODES
from graph_transforms.rewrite import Rules
from graph_transforms.simplify.activations import clamp_of
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import Array, Graph, Operator
from schemas.ops.reductions import reduced_axes
from schemas.quantization import MinMax, QuantizedType

RULES = Rules()
MOST_SQUARES = 2**31 // 255**2  # that an int32 accumulator holds
SMALLEST_SQUARE = 1e-30


@RULES.on_pair([ops.MEAN, ops.SUM], [ops.MUL])
def sum_squares_in_the_accumulator(op: Operator, square: Operator) -> Array | None:
    """SUM(x * x) -> BATCH_MATMUL(x, x). Rounded one by one, most squares would be 0."""
    if square.activation or square.inputs[0] is not square.inputs[1]:
        return None
    x = square.inputs[0]
    if reduced_axes(*op.inputs) != {x.rank - 1} or x.rank >= ops.BATCH_MATMUL.max_rank:
        return None
    if not isinstance(count := x.shape[-1], int) or not 1 < count <= MOST_SQUARES:
        return None
    rows = b.reshape(x, (dims.product(x.shape[:-1]), 1, count))
    total = b.reshape(ops.BATCH_MATMUL(rows, rows, adj_y=True), op.output.shape)
    return total if op.spec is ops.SUM else ops.MUL(total, 1 / count)


@RULES.on(ops.DIV)
def divide_by_inverse_root(op: Operator) -> Array | None:
    """x / y -> x * RSQRT(y) ** 2, and x / SQRT(y) -> x * RSQRT(y), for y clamped above 0."""
    # The integer DIV fails on a divisor that rounds to 0, where RSQRT saturates.
    x, divisor = op.inputs
    if spread := divisor.made_by(ops.BROADCAST_TO):
        divisor = spread.inputs[0] if x.shape == op.output.shape else divisor
    inner, low, high = clamp_of(divisor)
    if low <= 0 or divisor.data is not None:
        return None
    if (root := inner.made_by(ops.SQRT)) and high == math.inf:
        squares = ops.MAXIMUM(root.inputs[0], max(low**2, SMALLEST_SQUARE))
        return ops.MUL(x, ops.RSQRT(squares), **op.options)
    inverse = ops.RSQRT(divisor)
    return ops.MUL(x, ops.MUL(inverse, inverse), **op.options)


def cap_inverse_roots(
    graph: Graph, ranges: dict[Array, MinMax], mode_of: Callable[[Operator], str]
) -> None:
    """A row of zeros gives 1 / sqrt(epsilon), beside which every other factor would round to 0.

    The operand's grid cannot tell such a row from one of half a step, and the kernel saturates
    at 0. So the result's range may end at the inverse root of half a step.
    """
    for op in graph.operators():
        if op.spec is not ops.RSQRT or not {op.inputs[0], op.output} <= ranges.keys():
            continue
        largest, (low, high) = ranges[op.inputs[0]].max, ranges[op.output]
        if not 0 < largest < math.inf or (dtype := INTEGER_MODES.get(mode_of(op))) is None:
            continue
        step = QuantizedType.covering(MinMax(0.0, largest), dtype).scale
        if high <= (cap := math.sqrt(2 / step)):
            continue
        ranges[op.output] = MinMax(low, cap)
        for reader in op.output.consumers:
            if reader.spec is ops.MUL and reader.inputs[0] is reader.inputs[1]:
                ranges[reader.output] = MinMax(low**2, cap**2)
