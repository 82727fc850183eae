"""Ops that round onto a grid and stay float.

Ties depend on the last bit, so each step is TensorFlow's own, in float32 and in its order. Constant
ranges fold as they are built, and the same steps serve ranges that are computed at run time.
"""

from typing import Any

import numpy as np

from converter.importers.common.lowering import Lowering, choice
from converter.importers.tensorflow.registry import lowers
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import InvalidOperands
from schemas.graph import FLOAT32, Array, constant
from schemas.ops.traits import agree, normal_axis
from schemas.quantization import SMALLEST_SCALE, TrainedGrid


@lowers("FakeQuantWithMinMaxArgs")
def fake_quant_args(
    x: Array, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Array:
    ends = constant(min, FLOAT32), constant(max, FLOAT32)
    return fake_quant_vars(x, *ends, num_bits=num_bits, narrow_range=narrow_range)


@lowers("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_vars(
    x: Array,
    min: Array,
    max: Array,
    *,
    num_bits: int = 8,
    narrow_range: bool = False,
    op_type: str = "",
) -> Array:
    """The range shifts until zero is on a code. A range of [0, 0] gives zeros."""
    if not 2 <= num_bits <= 16:
        raise InvalidOperands(f"num_bits must be from 2 to 16, but is {num_bits}")
    low, high = int(narrow_range), 2**num_bits - 1
    axis = normal_axis(-1, x.rank) if min.rank and x.rank else None
    min, max = _range_along(x, min, max, axis)
    span = ops.SUB(max, min)
    is_empty = ops.EQUAL(span, 0)
    step = ops.DIV(span, high - low)
    divisor = ops.SELECT_V2(is_empty, 1, step)
    zero = _round_half_up(b.clamp(ops.SUB(low, ops.DIV(min, divisor)), low, high))
    bottom, top = (ops.MUL(ops.SUB(code, zero), step) for code in (low, high))
    shifted = ops.SUB(b.clamp(x, bottom, top), bottom)
    if op_type == "FakeQuantWithMinMaxVars":  # the one kernel of the three that divides
        steps = ops.DIV(shifted, divisor)
    else:
        steps = ops.MUL(shifted, ops.DIV(high - low, ops.SELECT_V2(is_empty, 1, span)))
    rounded = b.round_ties(ops.SUB(steps, ops.SUB(zero, low)), upward=True)
    return b.fake_quant(x, ops.MUL(rounded, step), _trained(step, zero, low, high, axis))


@lowers("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    x: Array,
    min: Array,
    max: Array,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,  # means the whole tensor, not the last axis
) -> Array:
    """The side of the range that needs the larger step keeps its end, and the other moves out."""
    if not 1 + signed_input <= num_bits < 62:
        raise InvalidOperands(f"num_bits cannot be {num_bits}")
    half = 2 ** (num_bits - 1)
    low, high = (narrow_range - half, half - 1) if signed_input else (0, 2 * half - 1)
    channel = None if axis == -1 else normal_axis(axis, x.rank)
    if range_given:
        min, max = _range_along(x, min, max, channel)
    else:
        others = [i for i in range(x.rank) if i != channel]
        min, max = (
            b.along(b.reduce_axes(spec, x, others), channel, x.rank)
            for spec in (ops.REDUCE_MIN, ops.REDUCE_MAX)
        )
    from_min, from_max = _steps_per_unit(low, min), _steps_per_unit(high, max)
    min_decides = ops.LESS(from_min, from_max)
    step = ops.DIV(ops.SELECT_V2(min_decides, min, max), _either(min_decides, low, high))
    bottom = ops.SELECT_V2(min_decides, min, ops.MUL(step, low))
    top = ops.SELECT_V2(min_decides, ops.MUL(step, high), max)
    clamped = ops.MAXIMUM(ops.MINIMUM(x, top), bottom) if range_given else x
    upward = choice("round_mode", round_mode, "HALF_TO_EVEN", "HALF_UP") == "HALF_UP"
    rounded = b.round_ties(ops.MUL(clamped, ops.MINIMUM(from_min, from_max)), upward=upward)
    # Without a clamp, negative values stay negative even if the codes are unsigned.
    is_on_grid = range_given or (rounded.data is not None and (rounded.data >= low).all())
    trained = _trained(step, constant(0.0), low, high, channel) if is_on_grid else None
    return b.fake_quant(x, ops.MUL(rounded, step), trained)


@lowers("QuantizeAndDequantizeV3")
def quantize_and_dequantize_v3(
    x: Array, min: Array, max: Array, num_bits: int, **attributes: Any
) -> list[Array]:
    attributes = {"range_given": True, **attributes, "num_bits": num_bits}
    return Lowering(quantize_and_dequantize)([x, min, max], attributes)


@lowers("QuantizeAndDequantize")
def quantize_and_dequantize_v1(
    x: Array, *, input_min: float = 0, input_max: float = 0, **attributes: Any
) -> list[Array]:
    ends = constant(input_min, FLOAT32), constant(input_max, FLOAT32)
    return Lowering(quantize_and_dequantize)([x, *ends], attributes)


def _range_along(x: Array, min: Array, max: Array, axis: int | None) -> tuple[Array, Array]:
    min, max = b.along(min, axis, x.rank), b.along(max, axis, x.rank)
    if axis is not None and min.shape[0] != 1:
        agree(min.shape[0], x.shape[axis], "the numbers of ranges and of channels")
    if min.data is not None and max.data is not None and not (min.data <= max.data).all():
        raise InvalidOperands("the range's minimum lies above its maximum")
    return min, max


def _round_half_up(x: Array) -> Array:
    """Exact even just below a half, where adding one would round up."""
    whole = ops.FLOOR(x)
    return ops.ADD(whole, _either(ops.LESS(ops.SUB(x, whole), 0.5), 0, 1))


def _either(condition: Array, x: float, y: float) -> Array:
    return ops.SELECT_V2(condition, constant(x, FLOAT32), y)


def _steps_per_unit(code: int, end: Array) -> Array:
    """A side of the range sets no limit unless its end has the sign of its code."""
    has_sign = ops.GREATER(ops.MUL(end, code), 0)
    return ops.SELECT_V2(has_sign, ops.DIV(code, end), np.finfo(FLOAT32).max)


def _trained(step: Array, zero: Array, low: int, high: int, axis: int | None) -> TrainedGrid | None:
    if step.data is None or zero.data is None:
        return None
    # An empty range holds only zero, which must not make a symmetric grid lopsided.
    is_empty = step.data <= 0
    zeros = np.where(is_empty, (low + high + 1) // 2, zero.data)
    return TrainedGrid.of(np.where(is_empty, SMALLEST_SCALE, step.data), zeros, low, high, axis)
