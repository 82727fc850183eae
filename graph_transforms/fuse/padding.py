"""Explicit padding becomes SAME where the two are equal."""

import numpy as np

from graph_transforms.rewrite import Rules
from schemas import ops
from schemas.graph import Array, Operator, scalar
from schemas.ops.spatial import geometry, kernel_of, same_padding
from schemas.ops.spec import like

RULES = Rules()
NON_NEGATIVE = (ops.RELU, ops.RELU6, ops.RELU_0_TO_1, ops.LOGISTIC)


@RULES.on(ops.CONV_2D, ops.DEPTHWISE_CONV_2D, ops.MAX_POOL_2D)
def pad_by_same(op: Operator) -> Array | None:
    pad = op.inputs[0].made_by(ops.PAD, ops.PADV2)
    if pad is None or op.options["padding"] != "VALID" or pad.inputs[1].value is None:
        return None
    x = pad.inputs[0]
    if not (_never_wins(pad) if op.spec is ops.MAX_POOL_2D else pad.spec is ops.PAD):
        return None
    windows = geometry(kernel_of(op), op.options)
    same = [same_padding(size, w, s) for size, (w, s, _) in zip(x.shape[1:3], windows, strict=True)]
    wanted = [(0, 0), *same, (0, 0)]
    given = pad.inputs[1].value.tolist()
    # Cells past the last window are never read, so only the start and the result have to agree.
    if given[::3] != [[0, 0]] * 2 or any(g[0] != w[0] for g, w in zip(given, wanted, strict=True)):
        return None
    fused = like(op, x, *op.inputs[1:], padding="SAME")
    return fused if fused.shape == op.output.shape else None


@RULES.on(ops.MAX_POOL_2D)
def pad_with_zeros_after_relu(op: Operator) -> Array | None:
    """XNNPACK takes PAD but not PADV2."""
    pad = op.inputs[0].sole_producer(ops.PADV2)
    if pad is None or not _never_wins(pad) or not _is_non_negative(pad.inputs[0]):
        return None
    amounts = pad.inputs[1].data
    if amounts is None or amounts[::3].any() or op.options["padding"] != "VALID":
        return None
    if (amounts[1:3].max(1) >= kernel_of(op)).any():
        return None  # a window that sees only padding would change
    return like(op, ops.PAD(*pad.inputs[:2]))


def _never_wins(pad: Operator) -> bool:
    fill = scalar(pad.inputs[2]) if pad.spec is ops.PADV2 else 0
    if fill is None:
        return False
    return fill <= float(np.finfo(np.float32).min) or (
        fill <= 0 and _is_non_negative(pad.inputs[0])
    )


def _is_non_negative(x: Array) -> bool:
    op = x.producer
    return op is not None and (op.spec in NON_NEGATIVE or op.activation in ("RELU", "RELU6"))
