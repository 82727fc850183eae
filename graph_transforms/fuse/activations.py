"""Clamps become the fused activation of the op before them."""

import numpy as np

from graph_transforms.fuse.affine import LAYERS, per_channel
from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import FLOAT32, Array, Operator, Values
from schemas.ops.spec import ACTIVATION_BOUNDS, TABLE, like
from schemas.ops.traits import broadcast_shapes, known

RULES = Rules()
FUSIBLE = [TABLE[name] for name in ACTIVATION_BOUNDS]
HOSTS = [spec for spec in TABLE.values() if "fused_activation_function" in spec.fields]


@RULES.on_pair(FUSIBLE, HOSTS)
def fuse_activation(op: Operator, host: Operator) -> Array | None:
    """RELU(CONV_2D(x)) -> CONV_2D(x, activation=RELU)."""
    if host.activation or host.output.dtype != FLOAT32:
        return None
    return like(host, fused_activation_function=op.spec.name)


@RULES.on_pair([*FUSIBLE, ops.ADD, ops.MUL], [ops.RESHAPE])
def move_up_to_layer(op: Operator, reshape: Operator) -> Array | None:
    """RELU(RESHAPE(layer(x))) -> RESHAPE(RELU(layer(x))), and likewise + k and * k."""
    x, *rest = op.inputs
    layer = reshape.inputs[0].sole_producer(*LAYERS)
    if layer is None or layer.activation:
        return None
    vectors = [_by_feature(k, x, layer.output) for k in rest]
    if any(v is None for v in vectors):
        return None
    return like(reshape, like(op, layer.output, *vectors), reshape.inputs[1])


@RULES.on_pair([ops.ADD, ops.MUL], [ops.TRANSPOSE])
def move_up_past_transpose(op: Operator, transpose: Operator) -> Array | None:
    """TRANSPOSE(heads) + k -> TRANSPOSE(heads + k), for heads = RESHAPE(layer(x))."""
    x, k = op.inputs
    reshape = transpose.inputs[0].sole_producer(ops.RESHAPE)
    layer = reshape and reshape.inputs[0].sole_producer(*LAYERS)
    if layer is None or layer.activation or k.data is None or k.rank > x.rank:
        return None
    heads, order = transpose.inputs
    moved = b.transpose(b.with_rank(k, x.rank), np.argsort(known(order, "the order")).tolist())
    if _by_feature(moved, heads, layer.output) is None:
        return None
    return like(transpose, like(op, heads, moved), order)


def _by_feature(k: Array, x: Array, features: Array) -> Values | None:
    """`k` as a vector over the last axis of `features`, which `x` may have split into several."""
    splits = (x.shape[i:] for i in reversed(range(x.rank)))
    tail = next((each for each in splits if dims.product(each) == features.shape[-1]), None)
    if k.data is None or tail is None or broadcast_shapes(x.shape, k.shape) != x.shape:
        return None
    if dims.product(k.shape[: -len(tail)]) != 1 or not dims.is_static(tail):
        return None
    spread = np.broadcast_to(k.data.reshape(k.data.shape[-len(tail) :]), dims.fixed(tail))
    return per_channel(spread.ravel(), features)
