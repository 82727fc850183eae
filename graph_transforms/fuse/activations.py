"""Clamps become the fused activation of the op before them."""

from graph_transforms.fuse.affine import LAYERS, per_channel
from graph_transforms.rewrite import Rules
from schemas import ops
from schemas.graph import FLOAT32, Array, Operator
from schemas.ops.spec import ACTIVATION_BOUNDS, TABLE, like

RULES = Rules()
FUSIBLE = [TABLE[name] for name in ACTIVATION_BOUNDS]
HOSTS = [spec for spec in TABLE.values() if "fused_activation_function" in spec.fields]


@RULES.on(*FUSIBLE)
def fuse_activation(op: Operator) -> Array | None:
    host = op.inputs[0].sole_producer(*HOSTS)
    if host is None or host.activation or host.output.dtype != FLOAT32:
        return None
    return like(host, fused_activation_function=op.spec.name)


@RULES.on(*FUSIBLE, ops.ADD, ops.MUL)
def move_up_to_layer(op: Operator) -> Array | None:
    """Past the RESHAPE that ends a 1-D convolution, so that the layer can absorb the op."""
    x, *rest = op.inputs
    reshape = x.sole_producer(ops.RESHAPE)
    layer = reshape and reshape.inputs[0].sole_producer(*LAYERS)
    if reshape is None or layer is None or layer.activation:
        return None
    vectors = [None if k.data is None else per_channel(k.data, x) for k in rest]
    if any(v is None or v.shape != layer.output.shape[-1:] for v in vectors):
        return None
    return like(reshape, like(op, layer.output, *vectors), reshape.inputs[1])
