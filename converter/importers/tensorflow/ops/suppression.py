"""Non-maximum suppression of one class."""

from converter.importers.tensorflow.registry import lowers
from converter.options.groups import Selection
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import UnsupportedNode
from schemas.graph import INT32, Array


@lowers("NonMaxSuppressionV2", "NonMaxSuppressionV3")
@lowers("NonMaxSuppressionV4", outputs=("selected_indices", "valid_outputs"))
@lowers(
    "NonMaxSuppressionV5",
    outputs=("selected_indices", "selected_scores", "valid_outputs"),
)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array,
    overlap: Array,
    least_score: Array | None = None,
    sigma: float = 0.0,
    *,
    pad_to_max_output_size: bool = False,
    op_type: str,
    selection: Selection,
) -> list[Array]:
    if sigma:
        raise UnsupportedNode("soft suppression is not supported")
    batch = b.expand_dims(boxes, 0), b.expand_dims(scores, 0, 1)
    numbers = b.squeeze(b.surviving_boxes(*batch, most, overlap, least_score), 0, 1)
    count = b.reduce_axes(ops.SUM, b.cast(ops.GREATER_EQUAL(numbers, 0), INT32), [0])
    is_padded = pad_to_max_output_size or selection.pad_nms
    size = b.as_size(most if is_padded else count)
    numbers = b.narrow(b.pad(numbers, [(0, size if is_padded else 0)], -1), 0, 0, size)
    kept_scores = ops.GATHER(b.pad(scores, [(1, 0)]), ops.ADD(numbers, 1))
    indices = ops.MAXIMUM(numbers, 0)
    return [indices, kept_scores, count] if op_type.endswith("5") else [indices, count]
