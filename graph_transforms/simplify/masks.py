"""Attention masks and torch's guard after softmax, as arithmetic that XNNPACK takes.

The results are the source's as long as the scores themselves, before masking, are finite.
"""

import math

import numpy as np

from graph_transforms.rewrite import Rules, with_constant
from graph_transforms.simplify.indices import copied_from
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import FLOAT32, Array, Operator, constant, scalar

RULES = Rules()
ABSORBING = 1e38  # adding a score to a number of this size does not change it


@RULES.on(ops.SELECT_V2)
def mask_by_adding(op: Operator) -> Array | None:
    """Only the mask is selected, which is small and is shared by the layers."""
    condition, *branches = op.inputs
    if dims.nominal_size(condition.shape) >= dims.nominal_size(op.output.shape):
        return None
    for step in (1, -1):
        scores, other = branches[::step]
        fill = scalar(other)
        if fill is None or not _are_scores(scores) or not _feeds_softmax(op.output):
            continue
        if abs(fill) < ABSORBING:
            scores = ops.MUL(scores, ops.SELECT_V2(condition, *np.array([1, 0], FLOAT32)[::step]))
        return ops.ADD(scores, ops.SELECT_V2(condition, *[constant(0.0), other][::step]))
    return None


@RULES.on(ops.SELECT_V2)
def guard_the_mask_not_the_softmax(op: Operator) -> Array | None:
    """where(isnan(p), 0, p) clears the rows that are masked throughout, which the mask can tell."""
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
        if all(x.data is not None and np.isfinite(x.data).all() for x in copied_from(mask)):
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
