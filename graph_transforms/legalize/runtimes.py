"""Spells quantized ops so that an older runtime computes them rightly."""

import numpy as np

from graph_transforms.context import Context
from graph_transforms.rewrite import Rule, Rules
from schemas import dims, ops
from schemas.graph import INT64, Array, Model, Operator, constant
from schemas.ops.runtimes import is_too_new
from schemas.ops.spec import like
from schemas.quantization import QuantizedType

RULES = Rules()


def fit_runtime(model: Model, context: Context) -> None:
    def guarded(rule: Rule, op: Operator) -> Array | None:
        newest = context.deployment.runtime
        is_late = not op.is_verbatim and is_too_new(op, newest)
        if not (is_late and isinstance(result := rule(op), Array)):
            return None
        return None if result.producer and is_too_new(result.producer, newest) else result

    for graph in model.graphs():
        Rules(RULES, guard=guarded).apply(graph)


@RULES.on(ops.QUANTIZE)
def widen_through_float(op: Operator) -> Array | None:
    """QUANTIZE(x) -> QUANTIZE(DEQUANTIZE(x)), from 8 bits to 16."""
    (x,) = op.inputs
    return _rebuilt(op, ops.DEQUANTIZE(x)) if x.quantization else None


@RULES.on(ops.FULLY_CONNECTED)
def add_zero_bias(op: Operator) -> Array | None:
    """FULLY_CONNECTED(x, w) -> FULLY_CONNECTED(x, w, 0), in int16."""
    x, weights, *bias = op.inputs
    if bias or x.dtype != np.int16 or not (x.quantization and weights.quantization):
        return None
    zeros = constant(np.zeros(dims.fixed(weights.shape[:1]), INT64), INT64)
    scales = weights.quantization.scales * x.quantization.scale
    zeros.quantization = QuantizedType.of(INT64, scales, 0, weights.quantization.axis)
    return _rebuilt(op, x, weights, zeros)


def _rebuilt(op: Operator, *operands: Array) -> Array:
    result = like(op, *operands)
    result.dtype, result.quantization = op.output.dtype, op.output.quantization
    return result
