"""Constants cost fewer roundings, and large ones come last, where they widen no other grid."""

import numpy as np

from graph_transforms.float_error import is_huge
from graph_transforms.fuse.affine import per_channel
from graph_transforms.rewrite import Rules, with_constant
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import FLOAT32, Array, Operator, Values
from schemas.ops.traits import normal_axis

RULES = Rules()


@RULES.on(ops.ADD, ops.SUB)
def add_offsets_last(op: Operator) -> Array | None:
    """(j - x) + (y + k) -> (y - x) + (j + k), as where corners become a centre and a size."""
    first, second = map(_shifted, op.inputs)
    if first is None or second is None or op.activation:
        return None
    (x, x_sign, j), (y, y_sign, k) = first, second
    if op.spec is ops.SUB:
        y_sign, k = -y_sign, -k
    if (x_sign < 0 and y_sign < 0) or np.broadcast(j, k).size > max(j.size, k.size):
        return None
    combine = ops.ADD if x_sign == y_sign else ops.SUB
    total = combine(y, x) if x_sign < 0 else combine(x, y)
    return total if total.shape == op.output.shape and not (j + k).any() else ops.ADD(total, j + k)


@RULES.on_pair([ops.MUL], [ops.CONCATENATION])
def scale_parts_before_offsets(op: Operator, concat: Operator) -> Array | None:
    """concat(x + j, y) * k -> concat(x * k + j * k, y * k), so k magnifies no coarse rounding."""
    scaled = with_constant(op)
    if scaled is None or scaled[0].shape != op.output.shape or is_huge(scaled[1]):
        return None
    k, axis = scaled[1], normal_axis(concat.options["axis"], op.output.rank)
    if k.size == 1 or ((1,) * (op.output.rank - k.ndim) + k.shape)[axis] != 1:
        return None
    parts, has_offset = [], False
    for part in concat.inputs:
        x, gain = with_constant(part.sole_producer(ops.MUL)) or (part, np.ones((), FLOAT32))
        shift = with_constant(x.sole_producer(ops.ADD))
        if shift and not is_huge(shift[1]):
            parts.append(ops.ADD(ops.MUL(shift[0], gain * k), shift[1] * gain * k))
            has_offset = True
        else:
            parts.append(ops.MUL(x, gain * k))
    return b.concat(parts, axis) if has_offset else None


@RULES.on_pair([ops.ADD], [ops.MUL])
def scale_and_shift_by_convolving(op: Operator, mul: Operator) -> Array | None:
    """x * j + k -> DEPTHWISE_CONV_2D(x, j, k), which rounds once, and j and k hardly at all."""
    scaled, shift = with_constant(mul), op.inputs[1].data
    if scaled is None or shift is None or scaled[1].size == 1 or mul.inputs[1].trained:
        return None
    x = scaled[0]
    gains, shifts = per_channel(scaled[1], x), per_channel(shift, x)
    if gains is None or shifts is None or x.rank > 4 or not _reshapes_freely(x):
        return None
    operands = b.with_rank(x, 4), gains.reshape(1, 1, 1, -1), np.array(shifts)
    y = ops.DEPTHWISE_CONV_2D(*operands, fused_activation_function=op.activation or "NONE")
    return b.reshape(y, x.shape)


def _reshapes_freely(x: Array) -> bool:
    """With no arithmetic on sizes at run time."""
    return x.rank == 4 or sum(not dims.is_static([size]) for size in x.shape) <= 1


def _shifted(array: Array) -> tuple[Array, int, Values] | None:
    """`x, sign, k` for which the array is sign * x + k, if only sums read it."""
    op = array.made_by(ops.ADD, ops.SUB)
    if op is None or op.activation or array.is_root:
        return None
    if any(reader.spec not in (ops.ADD, ops.SUB) for reader in array.consumers):
        return None
    sign = 1 if op.spec is ops.ADD else -1
    x, k = op.inputs[::sign]
    return None if k.data is None or is_huge(k.data) else (x, sign, k.data)
