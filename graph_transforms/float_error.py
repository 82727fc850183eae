"""When float32 arithmetic may be rearranged without changing more than its last bits."""

import numpy as np

from schemas import ops
from schemas.graph import Array, Operator, Values
from schemas.ops.spec import SAME_SCALE

STEPS = (ops.FLOOR, ops.CEIL, ops.ROUND, ops.FLOOR_DIV, ops.FLOOR_MOD, *ops.COMPARISONS)
ARITHMETIC = (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.ABS, ops.CAST)
KEEP_WHOLE_NUMBERS = (*ARITHMETIC, ops.RELU, ops.RELU6, ops.RELU_N1_TO_1)
LOOKAHEAD = 8  # in ops, enough to see through a FakeQuant; a limit keeps the rewrites linear


def is_moderate(data: Values) -> bool:
    """Far from where float32 overflows or flushes to zero."""
    return bool(((np.abs(data) > 1e-18) & (np.abs(data) < 1e18)).all())


def is_huge(data: Values) -> bool:
    """Models round by adding such a number and subtracting it again, so the two must not merge."""
    return not (np.abs(data) < 2**20).all()


def is_rounded_soon(array: Array) -> bool:
    """An error in the last bit is a whole step once the result is rounded or compared."""
    readers = set(array.consumers)
    for _ in range(LOOKAHEAD):
        if any(map(_is_step, readers)):
            return True
        passing = filter(keeps_whole_numbers, readers)
        readers = {reader for op in passing for out in op.outputs for reader in out.consumers}
    return False


def keeps_whole_numbers(op: Operator) -> bool:
    return op.spec in KEEP_WHOLE_NUMBERS or op.spec.result is SAME_SCALE


def _is_step(op: Operator) -> bool:
    return op.spec in STEPS or (op.spec is ops.CAST and op.output.dtype.kind != "f")
