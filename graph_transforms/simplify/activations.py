"""Recognizes activations that the source spelled out."""

import math

from graph_transforms.rewrite import Rules, with_constant
from schemas import ops
from schemas.graph import FLOAT32, Array, Operator, scalar

RULES = Rules()
BOUNDS = {
    ops.RELU: (0.0, math.inf),
    ops.RELU6: (0.0, 6.0),
    ops.RELU_N1_TO_1: (-1.0, 1.0),
    ops.RELU_0_TO_1: (0.0, 1.0),
}
CLAMPS = (*BOUNDS, ops.MAXIMUM, ops.MINIMUM)


def clamp_of(array: Array) -> tuple[Array, float, float]:
    """`x, low, high` for which the array is clip(x, low, high), through a chain of clamps."""
    low, high = -math.inf, math.inf
    op = array.made_by(*CLAMPS)
    while op and op.inputs[0].shape == array.shape:
        if op.spec in BOUNDS:
            floor, ceiling = BOUNDS[op.spec]
        elif (bound := scalar(op.inputs[1])) is not None:
            floor, ceiling = (bound, math.inf) if op.spec is ops.MAXIMUM else (-math.inf, bound)
        else:
            break
        if max(low, floor) > min(high, ceiling):
            break
        array, low, high = op.inputs[0], max(low, floor), min(high, ceiling)
        op = array.sole_producer(*CLAMPS)
    return array, low, high


def affine_of(array: Array) -> tuple[Array, float, float]:
    """`x, gain, offset` for which the array is x * gain + offset, through scalar MULs and ADDs."""
    gain, offset = 1.0, 0.0
    while (op := array.sole_producer(ops.MUL, ops.ADD)) and not op.activation:
        if (k := scalar(op.inputs[1])) is None or op.inputs[0].shape != array.shape:
            break
        gain, offset = (gain * k, offset) if op.spec is ops.MUL else (gain, offset + gain * k)
        array = op.inputs[0]
    return array, gain, offset


@RULES.on(*CLAMPS)
def name_clamp(op: Operator) -> Array | None:
    x, low, high = clamp_of(op.output)
    for spec, bounds in BOUNDS.items():
        if bounds == (low, high) and x.dtype == FLOAT32 and (spec, [x]) != (op.spec, op.inputs):
            return spec(x)
    return None


@RULES.on(ops.MAXIMUM)
def recognize_leaky_relu(op: Operator) -> Array | None:
    for x, other in (op.inputs, op.inputs[::-1]):
        scaled, gain, offset = affine_of(other)
        if scaled is x and offset == 0 and 0 < gain < 1 and x.dtype == FLOAT32:
            return ops.LEAKY_RELU(x, alpha=gain)
    return None


@RULES.on(ops.ADD)
def recognize_prelu(op: Operator) -> Array | None:
    """relu(x) + relu(-x) * k."""
    for upper, lower in (op.inputs, op.inputs[::-1]):
        positive, scaled = upper.made_by(ops.RELU), with_constant(lower.sole_producer(ops.MUL))
        negative = scaled and scaled[0].made_by(ops.RELU)
        if not (positive and scaled and negative) or op.activation:
            continue
        (x,) = positive.inputs
        if affine_of(negative.inputs[0]) == (x, -1, 0) and x.shape == op.output.shape:
            return ops.PRELU(x, -scaled[1])
    return None


@RULES.on(ops.MUL)
def recognize_hard_swish(op: Operator) -> Array | None:
    """x times a ramp from 0 at x = -3 to its top at x = 3, however that is scaled."""
    for x, gate in (op.inputs, op.inputs[::-1]):
        clamped, height, lift = affine_of(gate)
        ramp, low, high = clamp_of(clamped)
        source, gain, offset = affine_of(ramp)
        if source is not x or op.activation or gain <= 0 or x.dtype != FLOAT32:
            continue
        corners = (low - offset) / gain, (high - offset) / gain, low * height + lift
        if all(math.isclose(a, b, abs_tol=1e-5) for a, b in zip(corners, (-3, 3, 0), strict=True)):
            return ops.MUL(ops.HARD_SWISH(x), high * height + lift)
    return None
