"""Other spellings for the ops that XNNPACK takes in float, but not in 8 bits."""

import math

import numpy as np

from graph_transforms.rewrite import Rules
from graph_transforms.simplify.activations import CLAMPS, clamp_of
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import FLOAT32, Array, Operator, scalar
from schemas.ops.spatial import geometry, kernel_of, same_padding
from schemas.ops.spec import ACTIVATION_BOUNDS, like

RULES = Rules()


@RULES.on(ops.AVERAGE_POOL_2D)
def average_by_convolving(op: Operator) -> Array | None:
    """Equal weights are exact on any grid, and the result gets a scale of its own."""
    (x,), kernel, channels = op.inputs, dims.fixed(kernel_of(op)), op.output.shape[-1]
    windows = zip(x.shape[1:3], geometry(kernel, op.options), strict=True)
    pads = any(
        same_padding(size, window, stride) != (0, 0) for size, (window, stride, _) in windows
    )
    if not isinstance(channels, int) or (op.options["padding"] == "SAME" and pads):
        return None  # the pool does not count its padding
    weights = np.full((1, *kernel, channels), 1 / math.prod(kernel), FLOAT32)
    options = {name: value for name, value in op.options.items() if not name.startswith("filter")}
    return ops.DEPTHWISE_CONV_2D(x, weights, np.zeros(channels, FLOAT32), **options)


@RULES.on(*CLAMPS)
def clamp_by_multiplying(op: Operator) -> Array | None:
    """As the fused activation of a MUL. A scalar factor changes only the scale, not the codes."""
    x, low, high = clamp_of(op.output)
    for name, (floor, ceiling) in ACTIVATION_BOUNDS.items():
        gain = ceiling / high if 0 < high < math.inf and ceiling < math.inf else 1.0
        if math.isclose(low * gain, floor) and math.isclose(high * gain, ceiling):
            y = ops.MUL(x, gain, fused_activation_function=name)
            return y if gain == 1 else ops.MUL(y, 1 / gain)
    return None


@RULES.on(ops.PRELU)
def spell_out_prelu(op: Operator) -> Array | None:
    x, slope = op.inputs
    if slope.data is None or x.shape != op.output.shape:
        return None
    if (alpha := scalar(slope)) is not None and 1 / 128 <= alpha <= 1:
        return ops.LEAKY_RELU(x, alpha=alpha)
    above, below = (ops.MUL(x, sign, fused_activation_function="RELU") for sign in (1, -1))
    return ops.SUB(above, ops.MUL(below, slope))


@RULES.on(ops.MAX_POOL_2D)
def pad_pool_with_its_edges(op: Operator) -> Array | None:
    """A copy of a cell that is in the window anyway changes no maximum."""
    pad = op.inputs[0].sole_producer(ops.PADV2)
    if pad is None or pad.inputs[1].data is None or scalar(pad.inputs[2]) != -math.inf:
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
