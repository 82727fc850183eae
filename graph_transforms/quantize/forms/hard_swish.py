"""XNNPACK has no 8-bit HARD_SWISH, and the builtin kernel is 60 times slower than ADD and MUL."""

from graph_transforms.fuse.affine import LAYERS, fold_into_layer_after
from graph_transforms.rewrite import Rules
from schemas import ops
from schemas.graph import Array, Operator, scalar
from schemas.ops.spec import like

COMMUTING = (ops.PAD, ops.MEAN, ops.MAX_POOL_2D, ops.MUL)
RULES = Rules()
RULES.on(*LAYERS)(fold_into_layer_after)  # takes in the sixth


@RULES.on(ops.HARD_SWISH)
def spell_out(op: Operator) -> Array:
    (x,) = op.inputs
    return ops.MUL(ops.MUL(x, ops.ADD(x, 3, fused_activation_function="RELU6")), 1 / 6)


@RULES.on(*COMMUTING)
def defer_scale(op: Operator) -> Array | None:
    """A scalar factor moves toward the next layer, if none of its readers holds it back."""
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
