"""A convolution between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND is a dilated one."""

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import Array, Operator
from schemas.ops.spatial import geometry, kernel_of
from schemas.ops.spec import like
from schemas.ops.traits import known

RULES = Rules()


@RULES.on(ops.BATCH_TO_SPACE_ND)
def dilate_convolution(op: Operator) -> Array | None:
    """A bias, a batch norm or an activation in between is part of the convolution by now."""
    conv = op.inputs[0].sole_producer(ops.CONV_2D, ops.DEPTHWISE_CONV_2D)
    spread = conv and conv.inputs[0].made_by(ops.SPACE_TO_BATCH_ND)
    if conv is None or spread is None:
        return None
    block, paddings, crops = known(op.inputs[1], "the block"), spread.inputs[2], op.inputs[2]
    if block != known(spread.inputs[1], "the block") or paddings.value is None:
        return None
    axes = geometry(kernel_of(conv), conv.options)
    if crops.value is None or any(stride > 1 for _, stride, _ in axes):
        return None
    windows = []
    # With open sizes, the padding that fills the last block cancels against the crop.
    surplus = (paddings.value - crops.value).tolist()
    for n, size, (span, _, gap), ends in zip(block, kernel_of(conv), axes, surplus, strict=True):
        if not dims.is_static([size, *ends]):
            return None
        own = span - 1 if conv.options["padding"] == "SAME" else 0
        before, after = ends[0] + own // 2 * n, ends[1] + (own - own // 2) * n
        windows.append(b.Window(b.fixed_size(size, "the filter"), 1, gap * n, before, after))
    x, options = b.window_options(spread.inputs[0], windows)
    gaps = {"dilation_h_factor": windows[0].dilation, "dilation_w_factor": windows[1].dilation}
    return like(conv, x, *conv.inputs[1:], **options, **gaps)
