"""Greedy non-maximum suppression."""

import numpy as np

from schemas.graph import INT32, Values
from schemas.ops.spec import DATA, NOT_QUANTIZED, PARAMETER, builtin
from schemas.ops.traits import entries
from schemas.traits import always


def survivors(boxes: Values, scores: Values, order: Values, most: int, limit: float) -> list[int]:
    """Of the boxes in `order`, best first. An IoU over `limit` with a better one drops a box."""
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    order = order[np.argsort(-scores[order], kind="stable")]
    kept: list[int] = []
    while order.size and len(kept) < most:
        best, order = order[0], order[1:]
        kept.append(int(best))
        low = np.maximum(boxes[order, :2], boxes[best, :2])
        high = np.minimum(boxes[order, 2:], boxes[best, 2:])
        shared = np.prod(np.maximum(high - low, 0), axis=1)
        overlaps = shared / (areas[order] + areas[best] - shared)
        order = order[~(overlaps > limit)]  # empty boxes give NaN, and stay
    return kept


def _suppress(
    boxes: Values, scores: Values, most: Values, overlap: Values, least_score: Values
) -> list[Values]:
    corners = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    below = np.nextafter(overlap, -1).item()
    kept = survivors(corners, scores, np.flatnonzero(scores > least_score), most.item(), below)
    return [np.array(kept + [0] * (most.item() - len(kept)), INT32), np.array(len(kept), INT32)]


NON_MAX_SUPPRESSION_V4 = builtin(
    "NON_MAX_SUPPRESSION_V4", [DATA, DATA, PARAMETER, DATA, DATA],
    lambda boxes, scores, most, *_: [tuple(entries(most)), ()], _suppress, "1 2.1",
    result=NOT_QUANTIZED, types="f32", dtype=always(INT32), max_rank=2,
)  # fmt: skip
