"""Recognizes GELU by the values of a formula, however its factors and terms are arranged."""

from collections.abc import Iterator

import numpy as np

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import ops
from schemas.graph import Array, Operator, Values, scalar

RULES = Rules()
GATES = (ops.ERF, ops.TANH)
# A short formula of these has no corners, so it cannot stray between the probes.
SMOOTH = (ops.ADD, ops.SUB, ops.MUL, *GATES)
PROBES = np.concatenate([np.linspace(-6, 6, 97), [-1e3, -20, 20, 1e3]])
DEEPEST = 6  # ops, on each side of the gate
TOLERANCE = 2e-6  # covers float32 constants; the exact and the tanh form differ by 5e-4


@RULES.on(ops.MUL, ops.ADD, ops.SUB)
def recognize_gelu(op: Operator) -> Array | None:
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
