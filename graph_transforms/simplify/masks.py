"""The logic that exporters spend on masks and positions, as less work that XNNPACK takes.

The results are the source's as long as attention scores, before masking, are finite.
"""

import math

import numpy as np

from graph_transforms.rewrite import Rules, with_constant
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import FLOAT32, Array, Operator, constant, scalar
from schemas.ops.spec import Move, moving

RULES = Rules()
ABSORBING = 1e38  # adding a score to a number of this size does not change it
COPYING = moving(Move.REARRANGES, Move.COPIES, Move.SELECTS)
MOST_TRACED = 16  # ops; a limit keeps the rewrites linear


def _copied_from(array: Array) -> list[Array]:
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
    """SELECT_V2(i < 0, i + size, i) -> i, for an i that is never negative."""
    condition, _, index = op.inputs
    test = condition.made_by(ops.LESS)
    if test is None or test.inputs[0] is not index or scalar(test.inputs[1]) != 0:
        return None
    is_idle = index.shape == op.output.shape and all(map(_counts_up, _copied_from(index)))
    return index if is_idle else None


@RULES.on(ops.GATHER)
def drop_gather_of_everything(op: Operator) -> Array | None:
    """GATHER(x, [0, 1, ..., size - 1]) -> RESHAPE(x)."""
    x, indices = op.inputs
    if indices.data is None or op.options["batch_dims"]:
        return None
    if indices.data.size != x.shape[op.options["axis"]]:
        return None
    is_in_order = np.array_equal(indices.data.ravel(), np.arange(indices.data.size))
    return b.reshape(x, op.output.shape) if is_in_order else None


@RULES.on(ops.LOGICAL_AND, ops.LOGICAL_OR)
def drop_neutral_truth(op: Operator) -> Array | None:
    """LOGICAL_AND(x, True) -> x, and LOGICAL_OR(x, False) -> x."""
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


@RULES.on(ops.SELECT_V2)
def mask_by_adding(op: Operator) -> Array | None:
    """SELECT_V2(mask, scores, k) -> scores + SELECT_V2(mask, 0, k), before a SOFTMAX."""
    # Then only the mask is selected, which is small and is shared by the layers.
    condition, *branches = op.inputs
    if dims.nominal_size(condition.shape) >= dims.nominal_size(op.output.shape):
        return None
    for step in (1, -1):
        scores, other = branches[::step]
        fill = scalar(other)
        if fill is None or not _are_scores(scores) or not _feeds_softmax(op.output):
            continue
        if abs(fill) < ABSORBING:  # the masked scores have to be cleared first
            scores = ops.MUL(scores, ops.SELECT_V2(condition, *np.array([1, 0], FLOAT32)[::step]))
        return ops.ADD(scores, ops.SELECT_V2(condition, *[constant(0.0), other][::step]))
    return None


@RULES.on(ops.SELECT_V2)
def guard_the_mask_not_the_softmax(op: Operator) -> Array | None:
    """SELECT_V2(p != p, 0, p) -> p * is_open, for p = SOFTMAX(scores + mask)."""
    # torch's guard clears the rows that are masked throughout, which the mask alone can tell.
    condition, zero, p = op.inputs
    test, softmax = condition.made_by(ops.NOT_EQUAL), p.made_by(ops.SOFTMAX)
    if not (test and softmax) or test.inputs != [p, p] or scalar(zero) != 0:
        return None
    if p.shape != op.output.shape:
        return None
    if _are_scores(softmax.inputs[0]):
        return p
    masked = softmax.inputs[0].made_by(ops.ADD)
    if masked is None or masked.activation:
        return None
    for scores, mask in (masked.inputs, masked.inputs[::-1]):
        if not _are_scores(scores) or not mask.rank:
            continue
        if all(x.data is not None and np.isfinite(x.data).all() for x in _copied_from(mask)):
            return p
        peak = b.reduce_axes(ops.REDUCE_MAX, mask, [-1], keep_dims=True)
        is_open = ops.LESS(ops.ABS(peak), math.inf)
        logits = ops.ADD(scores, ops.SELECT_V2(is_open, mask, 0))
        return ops.MUL(ops.SOFTMAX(logits, **softmax.options), b.cast(is_open, FLOAT32))
    return None


def _are_scores(array: Array) -> bool:
    """A matrix product, perhaps scaled down."""
    scaled = with_constant(array.made_by(ops.MUL))
    if scaled and (np.abs(scaled[1]) <= 1).all():
        array = scaled[0]
    return array.dtype == FLOAT32 and array.made_by(ops.BATCH_MATMUL) is not None


def _feeds_softmax(array: Array) -> bool:
    """Directly, or with a further mask added."""
    sums = (op.output for op in array.consumers if op.spec is ops.ADD)
    return any(op.spec is ops.SOFTMAX for each in (array, *sums) for op in each.consumers)
