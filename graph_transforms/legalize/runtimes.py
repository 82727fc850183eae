"""Spells quantized ops so that an older runtime computes them rightly."""

from functools import partial

from graph_transforms.context import Context
from graph_transforms.rewrite import Replacement, Rule, Rules
from schemas import ops
from schemas.graph import Array, Model, Operator
from schemas.ops.runtimes import USUAL_RUNTIME, is_too_new
from schemas.ops.spec import like
from schemas.ops.versions import Runtime
from schemas.targets import LITERT

RULES = Rules()
FREE_RULES = Rules()  # they cost no time in LiteRT


def fit_runtime(model: Model, context: Context) -> None:
    newest = context.deployment.runtime
    if newest or context.deployment.profile is LITERT:
        rules = Rules(FREE_RULES, RULES) if newest else FREE_RULES
        for graph in model.graphs():
            Rules(rules, guard=partial(_if_older, newest or USUAL_RUNTIME)).apply(graph)


def _if_older(newest: Runtime, rule: Rule, op: Operator) -> Replacement:
    return rule(op) if is_too_new(op, newest) else None


@RULES.on(ops.QUANTIZE)
def widen_through_float(op: Operator) -> Array | None:
    """QUANTIZE(x) -> QUANTIZE(DEQUANTIZE(x)), from 8 bits to 16."""
    (x,) = op.inputs
    return _on_grid_of(op.output, like(op, ops.DEQUANTIZE(x))) if x.quantization else None


@FREE_RULES.on(ops.FULLY_CONNECTED)
def multiply_flat_rows(op: Operator) -> Array | None:
    """FULLY_CONNECTED(x, keep_num_dims=True) -> RESHAPE(FULLY_CONNECTED(x)), in int16."""
    y = op.output
    target = [size if isinstance(size, int) else -1 for size in y.shape]
    if y.dtype.name != "int16" or y.rank == 2 or target.count(-1) > 1:
        return None
    result = ops.RESHAPE(_on_grid_of(y, like(op, keep_num_dims=False)), target)
    result.shape = y.shape
    return _on_grid_of(y, result)


def _on_grid_of(old: Array, new: Array) -> Array:
    new.dtype, new.quantization = old.dtype, old.quantization
    return new
