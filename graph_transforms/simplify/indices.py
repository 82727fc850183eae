"""Removes the index arithmetic and the logic that exporters spend on positions and masks."""

import numpy as np

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import ops
from schemas.graph import Array, Operator, scalar
from schemas.ops.spec import Move, moving

RULES = Rules()
COPYING = moving(Move.REARRANGES, Move.COPIES, Move.SELECTS)
MOST_TRACED = 16  # ops; a limit keeps the rewrites linear


def copied_from(array: Array) -> list[Array]:
    """Arrays that between them hold every value that this one can."""
    pending, sources = [array], []
    for count, each in enumerate(pending):
        if count < MOST_TRACED and (op := each.made_by(*COPYING)):
            pending += op.spec.data_operands(op.inputs)
        else:
            sources.append(each)
    return sources


@RULES.on(ops.SELECT_V2)
def drop_wrap_of_positions(op: Operator) -> Array | None:
    """where(i < 0, i + size, i), for an i that is never negative."""
    condition, _, index = op.inputs
    test = condition.made_by(ops.LESS)
    if test is None or test.inputs[0] is not index or scalar(test.inputs[1]) != 0:
        return None
    is_idle = index.shape == op.output.shape and all(map(_counts_up, copied_from(index)))
    return index if is_idle else None


@RULES.on(ops.GATHER)
def drop_gather_of_everything(op: Operator) -> Array | None:
    x, indices = op.inputs
    if indices.data is None or op.options["batch_dims"]:
        return None
    if indices.data.size != x.shape[op.options["axis"]]:
        return None
    is_in_order = np.array_equal(indices.data.ravel(), np.arange(indices.data.size))
    return b.reshape(x, op.output.shape) if is_in_order else None


@RULES.on(ops.LOGICAL_AND, ops.LOGICAL_OR)
def drop_neutral_truth(op: Operator) -> Array | None:
    for x, other in (op.inputs, op.inputs[::-1]):
        is_neutral = other.data is not None and (other.data == (op.spec is ops.LOGICAL_AND)).all()
        if is_neutral and x.shape == op.output.shape:
            return x
    return None


def _counts_up(array: Array) -> bool:
    """It has no negative value."""
    op = array.made_by(ops.RANGE)
    parts = op.inputs[::2] if op else [array]  # a range's start and step
    return all(part.data is not None and (part.data >= 0).all() for part in parts)
