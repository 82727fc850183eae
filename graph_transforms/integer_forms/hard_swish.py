"""XNNPACK has no 8-bit HARD_SWISH, and the builtin kernel is 60 times slower than ADD and MUL."""

from graph_transforms.fuse.affine import LAYERS, fold_into_layer_after
from graph_transforms.rewrite import Rules
from schemas import ops
from schemas.graph import Array, Operator

RULES = Rules()
RULES.on(*LAYERS)(fold_into_layer_after)  # takes in the sixth


@RULES.on(ops.HARD_SWISH)
def spell_out(op: Operator) -> Array:
    (x,) = op.inputs
    return ops.MUL(ops.MUL(x, ops.ADD(x, 3, fused_activation_function="RELU6")), 1 / 6)
