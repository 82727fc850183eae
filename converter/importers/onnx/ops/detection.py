"""NonMaxSuppression."""

import numpy as np

from converter.importers.onnx.registry import lowers
from converter.options.groups import Selection
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import INT32, INT64, Array, constant


@lowers("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    least_score: Array | None = None,
    *,
    center_point_box: int = 0,
    selection: Selection,
) -> Array:
    """Rows of picture, class and box. With `pad_nms`, rows of -1 fill up to the most possible."""
    if center_point_box:
        centres, sizes = b.split(boxes, [2, 2], -1)
        halves = ops.MUL(sizes, 0.5)
        boxes = b.concat([ops.SUB(centres, halves), ops.ADD(centres, halves)], -1)
    most, overlap = most or constant(0, INT64), overlap or constant(0.0)
    table = b.surviving_boxes(boxes, scores, most, overlap, least_score)
    if (total := dims.product(table.shape)) == 0:
        return b.full((0, 3), 0, INT64)
    _, classes, width = (np.array(size, object) for size in table.shape)
    numbers = b.reshape(table, [total])
    is_kept = ops.GREATER_EQUAL(numbers, 0)
    if selection.pad_nms:
        places = ops.TOPK_V2.results(b.cast(is_kept, INT32), np.array(total, object))[1]
    else:
        places = b.cast(b.squeeze(b.nonzero(is_kept), 1), INT32)
    row, box = ops.FLOOR_DIV(places, width), ops.GATHER(numbers, places)
    found = b.stack([ops.FLOOR_DIV(row, classes), ops.FLOOR_MOD(row, classes), box], 1)
    if selection.pad_nms:
        found = ops.SELECT_V2(b.expand_dims(ops.LESS(box, 0), 1), -1, found)
    return b.cast(found, INT64)
