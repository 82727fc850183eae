"""Greedy non-maximum suppression, alone and as part of the post-processing of a detector."""

from typing import Any

import numpy as np

from schemas.graph import INT32, Values
from schemas.ops.spec import DATA, NOT_QUANTIZED, PARAMETER, Opaque, builtin
from schemas.ops.traits import entries
from schemas.traits import always

NEAR_TIE = 1e-5  # scores this close, relatively, may change places in another runtime


def _detect(encodings: Values, scores: Values, anchors: Values, **options: Any) -> list[Values]:
    """Boxes, classes, scores and their count. NaN stands for what cannot be compared.

    That is the rows past the count, which the kernel leaves unwritten, and the box and class of a
    detection whose score is tied.
    """
    scales = [options[f"{axis}_scale"] for axis in "yxhw"]
    steps = encodings[0, :, :4] / np.array(scales, np.float32)
    centres = steps[:, :2] * anchors[:, 2:] + anchors[:, :2]
    halves = np.exp(steps[:, 2:]) * anchors[:, 2:] / 2
    boxes = np.hstack([centres - halves, centres + halves])
    scores = scores[0, :, -options["num_classes"] :]  # without the background
    most, per_box = options["max_detections"], options["max_classes_per_detection"]
    if options["use_regular_nms"]:
        found = [
            (box, label)
            for label, column in enumerate(scores.T)
            for box in _survivors(boxes, column, options["detections_per_class"], options)
        ]
        rows = dict(enumerate(sorted(found, key=lambda place: -scores[place])[:most]))
        count = len(rows)
    else:
        kept = _survivors(boxes, scores.max(1), most, options)
        rows = {
            rank * per_box + place: (box, label)
            for rank, box in enumerate(kept)
            for place, label in enumerate(np.argsort(-scores[box], kind="stable")[:per_box])
        }
        count = len(kept)
    table = np.full((1, most * per_box, 6), np.nan, np.float32)
    for row, (box, label) in rows.items():
        table[0, row, 5] = score = scores[box, label]
        if np.count_nonzero(np.abs(scores - score) <= NEAR_TIE * abs(score)) == 1:
            table[0, row, :5] = *boxes[box], label
    return [table[..., :4], table[..., 4], table[..., 5], np.array([count], np.float32)]


def _survivors(boxes: Values, scores: Values, most: int, options: dict[str, Any]) -> list[int]:
    candidates = np.flatnonzero(scores >= options["nms_score_threshold"])
    return _greedy(boxes, scores, candidates, most, options["nms_iou_threshold"])


def _greedy(boxes: Values, scores: Values, order: Values, most: int, limit: float) -> list[int]:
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
    kept = _greedy(corners, scores, np.flatnonzero(scores > least_score), most.item(), below)
    return [np.array(kept + [0] * (most.item() - len(kept)), INT32), np.array(len(kept), INT32)]


NON_MAX_SUPPRESSION_V4 = builtin(
    "NON_MAX_SUPPRESSION_V4", [DATA, DATA, PARAMETER, DATA, DATA],
    lambda boxes, scores, most, *_: [tuple(entries(most)), ()], _suppress, "1 2.1",
    result=NOT_QUANTIZED, types="f32", dtype=always(INT32), max_rank=2,
)  # fmt: skip
# The custom op that ends an SSD detector.
DETECTION_POSTPROCESS = Opaque("TFLite_Detection_PostProcess", _detect)
