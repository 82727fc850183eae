"""Recognizes activations that the source spelled out."""

import math
from collections.abc import Iterator

import numpy as np

from graph_transforms.rewrite import Rules, with_constant
from schemas import builder as b
from schemas import ops
from schemas.graph import FLOAT32, Array, Operator, Values, scalar
from schemas.ops.spec import TABLE

RULES = Rules()
BOUNDS = {spec: spec.clamps for spec in TABLE.values() if spec.clamps}
CLAMPS = (*BOUNDS, ops.MAXIMUM, ops.MINIMUM)
# GELU is recognized by the values of a formula, however its factors and terms are arranged.
GATES = (ops.ERF, ops.TANH)
# A short formula of these has no corners, so it cannot stray between the probes.
SMOOTH = (ops.ADD, ops.SUB, ops.MUL, *GATES)
PROBES = np.concatenate([np.linspace(-6, 6, 97), [-1e3, -20, 20, 1e3]])
DEEPEST = 6  # ops, on each side of the gate
TOLERANCE = 2e-6  # covers float32 constants; the exact and the tanh form differ by 5e-4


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
    """MINIMUM(MAXIMUM(x, 0), 6) -> RELU6(x), and likewise the other clamps that have an op."""
    x, low, high = clamp_of(op.output)
    for spec, bounds in BOUNDS.items():
        if bounds == (low, high) and x.dtype == FLOAT32 and (spec, [x]) != (op.spec, op.inputs):
            return spec(x)
    return None


@RULES.on(ops.MAXIMUM)
def recognize_leaky_relu(op: Operator) -> Array | None:
    """MAXIMUM(x, x * k) -> LEAKY_RELU(x, alpha=k), for 0 < k < 1."""
    for x, other in (op.inputs, op.inputs[::-1]):
        scaled, gain, offset = affine_of(other)
        if scaled is x and offset == 0 and 0 < gain < 1 and x.dtype == FLOAT32:
            return ops.LEAKY_RELU(x, alpha=gain)
    return None


@RULES.on(ops.ADD)
def recognize_prelu(op: Operator) -> Array | None:
    """RELU(x) + RELU(-x) * k -> PRELU(x, -k)."""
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
    """x * RELU6(x + 3) -> HARD_SWISH(x) * 6, however the ramp from -3 to 3 is scaled."""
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


@RULES.on(ops.MUL, ops.ADD, ops.SUB)
def recognize_gelu(op: Operator) -> Array | None:
    """x * (ERF(x / sqrt(2)) + 1) -> GELU(x) * 2, and likewise the form with TANH."""
    for gate in dict.fromkeys(_gates_above(op.output, DEEPEST)):
        approximate = gate.spec is ops.TANH
        for x in _path_up(gate.inputs[0]):  # every path from the gate leads through x
            values = _probed(op.output, x, 2 * DEEPEST)
            if values is None or x.shape != op.output.shape or not np.isfinite(values).all():
                continue
            (wanted,) = ops.GELU.run([PROBES], {"approximate": approximate})
            gain = values[-1] / wanted[-1]
            if gain and np.allclose(values / gain, wanted, TOLERANCE, TOLERANCE):
                return b.scale(ops.GELU(x, approximate=approximate), gain)
    return None


def _gates_above(array: Array, depth: int) -> Iterator[Operator]:
    if gate := array.made_by(*GATES):
        yield gate
    elif depth and (op := array.made_by(*SMOOTH)):
        for each in op.inputs:
            yield from _gates_above(each, depth - 1)


def _path_up(array: Array) -> list[Array]:
    path = [array]
    while len(path) <= DEEPEST and (op := path[-1].made_by(*SMOOTH)):
        path.append(max(op.inputs, key=lambda each: each.data is None))
    return path


def _probed(array: Array, x: Array, depth: int) -> Values | None:
    """The array's values where x is PROBES, if it is a formula of x and single numbers."""
    if array is x:
        return PROBES
    if (number := scalar(array)) is not None:
        return np.array(number)
    op = array.made_by(*SMOOTH)
    if op is None or op.activation or not depth:
        return None
    operands = []
    for each in op.inputs:
        if (values := _probed(each, x, depth - 1)) is None:
            return None
        operands.append(values)
    return np.broadcast_to(op.spec.run(operands, op.options)[0], PROBES.shape)
