"""EnsureUint8WeightsSafe: keeps stored uint8 weights from overflowing ARM's fast kernels.

Those shift the codes to int8, and add two products in 16 bits. That overflows only if both are
-128 times -128, which takes two weights of code 0 within one load of 16.
"""

from dataclasses import replace

import numpy as np

from schemas import ops
from schemas.diagnostics import Finding, VerificationError
from schemas.graph import Array, Graph, Operator, Values, constant

SAFE_DISTANCE = 16
REMEDY = "Train with narrow_range, or let each such 0 become 1 with `nudge_weights`."


def ensure_uint8_weights_safe(graph: Graph, *, nudge: bool) -> int:
    """Refuses unsafe weights, or nudges them and returns how many."""
    faults = {op: found for op in graph.operators() if (found := unsafe_zeros(op))}
    if faults and not nudge:
        raise VerificationError(
            f"Some uint8 weights would overflow fast kernels. {REMEDY}",
            (Finding("uint8-zeros", op.place, describe(op, found)) for op, found in faults.items()),
        )
    nudged = {op.inputs[1]: _nudged(op.inputs[1], found) for op, found in faults.items()}
    graph.set_inputs({op: [nudged.get(x, x) for x in op.inputs] for op in faults})
    return sum({op.inputs[1]: len(found) for op, found in faults.items()}.values())


def unsafe_zeros(op: Operator) -> list[int]:
    """The flat positions of the zeros that come too soon after a zero that may stay."""
    if op.spec not in (ops.CONV_2D, ops.FULLY_CONNECTED):
        return []
    codes = op.inputs[1].data
    if codes is None or codes.dtype != np.uint8:
        return []
    unsafe, last = [], -SAFE_DISTANCE
    for position in np.flatnonzero(codes == 0).tolist():
        if position - last < SAFE_DISTANCE:
            unsafe.append(position)
        else:
            last = position
    return unsafe


def describe(op: Operator, found: list[int]) -> str:
    return (
        f"the array {op.inputs[1].name!r} has code 0 fewer than {SAFE_DISTANCE} places after "
        f"another, first at index {found[0]} and in all at {len(found)}"
    )


def _nudged(weights: Array, positions: list[int]) -> Array:
    codes: Values = np.array(weights.data)
    codes.flat[positions] = 1
    return replace(weights, data=constant(codes).data, consumers={})
