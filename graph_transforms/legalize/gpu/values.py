"""Ops that the GPU gets wrong only for some values: negative, infinite or out of range."""

import numpy as np

from graph_transforms.legalize.gpu.mending import Mends, lifted
from schemas import builder as b
from schemas import ops
from schemas.graph import FLOAT32, INT32, Array, Operator
from schemas.ops.spec import like
from schemas.targets import gpu_forms as forms

RULES = Mends()
LOWEST = np.finfo(FLOAT32).min


@RULES.on(forms.has_safe_base)
def raise_the_magnitude(op: Operator) -> Array:
    """POW(x, y) -> POW(ABS(x), y), times the sign that the CPU would give."""
    x, exponent = op.inputs
    magnitude = ops.POW(ops.ABS(x), exponent)
    rest = ops.FLOOR_MOD(exponent, 2)
    if rest.data is not None and not rest.data.any():
        return magnitude
    one = np.ones((), x.dtype)
    odd = ops.SELECT_V2(ops.EQUAL(rest, 1), -one, one * np.nan)
    sign = ops.SELECT_V2(ops.EQUAL(rest, 0), one, odd)
    return ops.MUL(magnitude, ops.SELECT_V2(ops.LESS(x, 0), sign, one))


@RULES.on(forms.needs_no_wrapping)
def wrap_before_narrowing(op: Operator) -> Array:
    """CAST(x) -> CAST((x - lowest) % count + lowest), and likewise a BITCAST."""
    bounds = np.iinfo(op.output.dtype.name)
    x = b.cast(op.inputs[0], INT32)
    x = ops.FLOOR_MOD(ops.ADD(x, -bounds.min) if bounds.min else x, 2**bounds.bits)
    return b.cast(ops.ADD(x, bounds.min) if bounds.min else x, op.output.dtype)


@RULES.on(forms.has_finite_divisor)
def spare_large_divisors(op: Operator) -> Array:
    """x % y -> x or x + y, where y is the larger. The GPU gives NaN for an infinite one."""
    x, y = op.inputs
    sign = ops.SELECT_V2(ops.LESS(y, 0), *np.array([-1, 1], y.dtype))
    near = ops.SELECT_V2(ops.LESS(ops.MUL(x, sign), 0), ops.ADD(x, y), x)
    return ops.SELECT_V2(ops.LESS(ops.ABS(x), ops.ABS(y)), near, like(op))


@RULES.on(forms.starts_finite)
def mask_with_lowest_float(op: Operator) -> Array:
    """SOFTMAX(x + mask) -> SOFTMAX(x + MAXIMUM(mask, lowest)), in rows with an open cell."""
    (logits,) = op.inputs
    masks, total = forms.infinite_terms(logits), logits.made_by(ops.ADD)
    if total is None or total.activation or len(masks) > 1:
        return like(op, _raised(logits))
    return like(op, like(total, *(_raised(x) if x in masks else x for x in total.inputs)))


def _raised(mask: Array) -> Array:
    """Models test for the NaN of a row that is masked throughout, so that stays as it is."""
    rows = lifted(mask, 1)
    highest = ops.REDUCE_MAX(rows, [rows.rank - 1], keep_dims=True)
    floor = ops.SELECT_V2(ops.LESS(highest, LOWEST), -np.inf, LOWEST)
    return ops.MAXIMUM(rows, floor)
