"""Ops that the GPU gets wrong only for some values: negative, infinite or out of range."""

import numpy as np

from graph_transforms.legalize.gpu.mending import Mends, lifted
from graph_transforms.legalize.substitutes import clamp_afterwards
from schemas import builder as b
from schemas import ops
from schemas.graph import FLOAT32, INT32, Array, Operator
from schemas.ops.spec import like
from schemas.targets import gpu_forms as forms

RULES = Mends()
RULES.on(forms.clamps_only_reals)(clamp_afterwards)
LOWEST = np.finfo(FLOAT32).min


@RULES.on(forms.has_safe_base)
def raise_the_magnitude(op: Operator) -> Array:
    """POW(x, y) -> POW(ABS(x), y), with the sign that the CPU would give."""
    x, exponent = op.inputs
    magnitude = ops.POW(ops.ABS(x), exponent)
    rest = ops.FLOOR_MOD(exponent, 2)
    if rest.data is not None and not rest.data.any():
        return magnitude
    # Selections keep an infinity, which the builtin MUL would clamp.
    odd = ops.SELECT_V2(ops.EQUAL(rest, 1), ops.NEG(magnitude), np.nan)
    signed = ops.SELECT_V2(ops.EQUAL(rest, 0), magnitude, odd)
    if rest.data is not None and (rest.data == 1).all():
        signed = ops.NEG(magnitude)
    return ops.SELECT_V2(ops.LESS(x, 0), signed, magnitude)


@RULES.on(forms.leaks_gently)
def spell_out_steep_leak(op: Operator) -> Array | None:
    """LEAKY_RELU(x) -> SELECT_V2(x < 0, x * alpha, x). Codes have an integer form for it."""
    (x,) = op.inputs
    if x.quantization:
        return None
    return ops.SELECT_V2(ops.LESS(x, 0), ops.MUL(x, op.options["alpha"]), x)


@RULES.on(forms.has_no_plain_bytes)
def compute_bytes_in_words(op: Operator) -> Array:
    """MAXIMUM(x, k) -> CAST(MAXIMUM(CAST(x), k)), in int32."""
    return b.cast(like(op, *(b.cast(x, INT32) for x in op.inputs)), op.output.dtype)


@RULES.on(forms.needs_no_wrapping)
def wrap_before_narrowing(op: Operator) -> Array:
    """CAST(x) -> CAST((x - lowest) % count + lowest), and likewise a BITCAST."""
    bounds = np.iinfo(op.output.dtype.name)
    x = b.cast(op.inputs[0], INT32)
    x = ops.FLOOR_MOD(ops.ADD(x, -bounds.min) if bounds.min else x, 2**bounds.bits)
    return b.cast(ops.ADD(x, bounds.min) if bounds.min else x, op.output.dtype)


@RULES.on(forms.has_finite_divisor)
def spare_infinite_divisors(op: Operator) -> Array:
    """x % y -> x or y, where y alone is infinite. The GPU gives NaN there."""
    x, y = op.inputs
    sign = ops.SELECT_V2(ops.LESS(y, 0), *np.array([-1, 1], y.dtype))
    rest = ops.SELECT_V2(ops.LESS(ops.MUL(x, sign), 0), y, x)
    is_spared = ops.LOGICAL_AND(ops.LESS(ops.ABS(x), np.inf), ops.EQUAL(ops.ABS(y), np.inf))
    return ops.SELECT_V2(is_spared, rest, like(op))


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
