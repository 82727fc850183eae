"""Other spellings for the ops that XNNPACK takes in float, but not in 8 bits."""

import math

import numpy as np

from graph_transforms.fuse.affine import LAYERS, fold_into_layer_after
from graph_transforms.rewrite import Rules
from graph_transforms.simplify.activations import CLAMPS, clamp_of
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import FLOAT32, Array, Operator, scalar
from schemas.ops.spatial import geometry, kernel_of, same_padding
from schemas.ops.spec import ACTIVATION_BOUNDS, like
from schemas.targets.gpu_forms import leaks_gently

RULES = Rules()
COMMUTING = (ops.PAD, ops.MEAN, ops.MAX_POOL_2D, ops.MUL)  # with a positive factor
SMALLEST_GAIN = 2**-10  # a far bound would shrink the values to less than the narrowest grid
# XNNPACK has no 8-bit HARD_SWISH, and the builtin kernel is 60 times slower than ADD and MUL.
HARD_SWISH_RULES = Rules()
HARD_SWISH_RULES.on(*LAYERS)(fold_into_layer_after)  # the next layer absorbs the 1/6


@RULES.on(ops.AVERAGE_POOL_2D)
def average_by_convolving(op: Operator) -> Array | None:
    """AVERAGE_POOL_2D(x) -> DEPTHWISE_CONV_2D(x, 1 / cells)."""
    # Equal weights are exact on any grid, and the result gets a scale of its own.
    (x,) = op.inputs
    kernel, channels = dims.fixed(kernel_of(op)), op.output.shape[-1]
    windows = zip(x.shape[1:3], geometry(kernel, op.options), strict=True)
    pads = any(same_padding(size, span, stride) != (0, 0) for size, (span, stride, _) in windows)
    if not isinstance(channels, int) or (op.options["padding"] == "SAME" and pads):
        return None  # the pool does not count its padding
    weights = np.full((1, *kernel, channels), 1 / math.prod(kernel), FLOAT32)
    options = {name: value for name, value in op.options.items() if not name.startswith("filter")}
    return ops.DEPTHWISE_CONV_2D(x, weights, np.zeros(channels, FLOAT32), **options)


@RULES.on(*CLAMPS)
def clamp_by_multiplying(op: Operator) -> Array | None:
    """clip(x) -> MUL(x, k, activation) * (1 / k). A scalar changes the scale, not the codes."""
    x, low, high = clamp_of(op.output)
    for name, (floor, ceiling) in ACTIVATION_BOUNDS.items():
        gain = ceiling / high if 0 < high < math.inf and ceiling < math.inf else 1.0
        fits = math.isclose(low * gain, floor) and math.isclose(high * gain, ceiling)
        if fits and gain >= SMALLEST_GAIN:
            y = ops.MUL(x, gain, fused_activation_function=name)
            return y if gain == 1 else ops.MUL(y, 1 / gain)
    return None


@RULES.on(ops.LEAKY_RELU)
def steep_leak_as_prelu(op: Operator) -> Array | None:
    """LEAKY_RELU(x) -> PRELU(x, alpha), which is then spelled out, for a slope that GPUs miss."""
    return None if leaks_gently(op) else ops.PRELU(op.inputs[0], op.options["alpha"])


@RULES.on(ops.PRELU)
def spell_out_prelu(op: Operator) -> Array | None:
    """PRELU(x, k) -> RELU(x) - RELU(-x) * k, or LEAKY_RELU(x) for a single slope."""
    x, slope = op.inputs
    if slope.data is None or x.shape != op.output.shape:
        return None
    if (alpha := scalar(slope)) is not None and 1 / 128 <= alpha <= 1:
        return ops.LEAKY_RELU(x, alpha=alpha)
    above, below = (ops.MUL(x, sign, fused_activation_function="RELU") for sign in (1, -1))
    return ops.SUB(above, ops.MUL(below, slope))


@RULES.on_pair([ops.MAX_POOL_2D], [ops.PADV2])
def pad_pool_with_its_edges(op: Operator, pad: Operator) -> Array | None:
    """MAX_POOL_2D(PADV2(x, -inf)) -> MAX_POOL_2D(CONCATENATION(first row, x, last row))."""
    if pad.inputs[1].data is None or scalar(pad.inputs[2]) != -math.inf:
        return None
    x, amounts = pad.inputs[0], pad.inputs[1].data
    if op.options["padding"] != "VALID" or not dims.is_static(x.shape[1:3]):
        return None
    if (amounts.max(1) >= (1, *dims.fixed(kernel_of(op)), 1)).any():
        return None
    for axis in (1, 2):
        before, after = amounts[axis].tolist()
        first, last = (b.narrow(x, axis, at, 1) for at in (0, x.shape[axis] - 1))
        x = b.concat([*[first] * before, x, *[last] * after], axis)
    return like(op, x)


@HARD_SWISH_RULES.on(ops.HARD_SWISH)
def spell_out_hard_swish(op: Operator) -> Array:
    """HARD_SWISH(x) -> x * RELU6(x + 3) * (1 / 6)."""
    (x,) = op.inputs
    return ops.MUL(ops.MUL(x, ops.ADD(x, 3, fused_activation_function="RELU6")), 1 / 6)


@HARD_SWISH_RULES.on(*COMMUTING)
def defer_scale(op: Operator) -> Array | None:
    """PAD(x * k) -> PAD(x) * k, which brings a scalar closer to a layer that absorbs it."""
    for index, operand in enumerate(op.spec.data_operands(op.inputs)):
        scaled = operand.made_by(ops.MUL)
        if not scaled or scaled.activation or operand.is_root or op.activation:
            continue
        x, gain = scaled.inputs[0], scalar(scaled.inputs[1])
        is_free = all(reader.spec in COMMUTING + LAYERS for reader in operand.consumers)
        if gain and gain > 0 and is_free and x.shape == operand.shape:
            if op.spec is ops.MUL and op.inputs[1].data is not None:
                return ops.MUL(x, op.inputs[1].data * gain)
            return ops.MUL(like(op, *op.inputs[:index], x, *op.inputs[index + 1 :]), gain)
    return None
