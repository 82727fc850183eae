"""Layers and pools, in the forms that the GPU computes rightly."""

import numpy as np

from graph_transforms.legalize.copies import copied
from graph_transforms.legalize.gpu.mending import Mends, reshaped, shaped_as
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import INT32, Array, Operator
from schemas.ops.spatial import geometry, kernel_of, same_padding
from schemas.ops.spec import like
from schemas.targets import gpu_forms as forms

RULES = Mends()


@RULES.on(forms.reads_whole_rows)
def flatten_before_dense(op: Operator) -> Array:
    """FULLY_CONNECTED(x) -> FULLY_CONNECTED(RESHAPE(x)), where the kernel would flatten."""
    x, weights, *bias = op.inputs
    rows = reshaped(x, (dims.product(op.output.shape[:-1]), weights.shape[1]))
    return shaped_as(like(op, rows, weights, *bias, keep_num_dims=False), op)


@RULES.on(forms.has_usable_bias)
def add_bias_afterwards(op: Operator) -> Array | None:
    """layer(x, w, bias) -> layer(x, w) + bias."""
    *operands, bias = op.inputs
    if op.output.quantization:
        return None
    if len(operands) not in op.spec.arity:
        operands.append(b.full(bias.shape, 0, bias.dtype))
    y = like(op, *operands, fused_activation_function="NONE")
    if bias.data is not None and not bias.data.any() and not op.activation:
        return y
    return ops.ADD(y, bias, fused_activation_function=op.activation or "NONE")


@RULES.on(forms.has_constant_groups)
def convolve_each_group(op: Operator) -> Array | None:
    """CONV_2D(x, w) -> CONCATENATION(CONV_2D(part of x, part of w), ...). Codes are widened."""
    x, weights, bias = op.inputs
    if op.output.quantization:
        return None
    if (widening := weights.made_by(ops.DEQUANTIZE)) and (
        codes := widening.inputs[0]
    ).data is not None:
        assert codes.quantization
        return like(op, x, codes.quantization.dequantize(codes.data), bias)
    (count,) = dims.fixed([x.shape[3] // weights.shape[3]])
    axes = (3, x), (0, weights), (0, bias)
    parts = (ops.SPLIT.results(axis, each, num_splits=count) for axis, each in axes)
    return b.concat([like(op, *group) for group in zip(*parts, strict=True)], 3)


@RULES.on(forms.has_usable_multiplier)
def repeat_channels_first(op: Operator) -> Array:
    """DEPTHWISE_CONV_2D(x, multiplier=n) -> DEPTHWISE_CONV_2D(GATHER(x), multiplier=1)."""
    x, weights, bias = op.inputs
    given, made = dims.fixed([x.shape[3], weights.shape[3]])
    repeated = ops.GATHER(x, np.arange(made, dtype=INT32) // (made // given), axis=3)
    return like(op, repeated, weights, bias, depth_multiplier=1)


@RULES.on(forms.follows_no_foreign_pad)
def keep_pad_apart(op: Operator) -> Array:
    """AVERAGE_POOL_2D(PAD(x)) -> AVERAGE_POOL_2D(copy(PAD(x)))."""
    return like(op, copied(op.inputs[0]), *op.inputs[1:])


@RULES.on(forms.crops_as_the_cpu)
def crop_by_slicing(op: Operator) -> Array:
    """TRANSPOSE_CONV(x, SAME) -> SLICE(TRANSPOSE_CONV(x, VALID))."""
    _, weights, x, *bias = op.inputs
    full, cuts = list(op.output.shape), {}
    for axis, (window, stride, _) in enumerate(geometry(kernel_of(op), op.options), 1):
        size = full[axis]
        before = same_padding(size, window, stride)[0]
        full[axis] = dims.maximum((x.shape[axis] - 1) * stride + window, before + size)
        cuts[axis] = slice(before, before + size)
    return b.sliced(like(op, np.array(full, object), weights, x, *bias, padding="VALID"), cuts)
