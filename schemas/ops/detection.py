"""TFLite_Detection_PostProcess, the custom op that ends an SSD detector and that LiteRT has."""

from typing import Any

import numpy as np

from schemas.graph import Values
from schemas.ops.opaque import Opaque
from schemas.ops.suppression import survivors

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
    return survivors(boxes, scores, candidates, most, options["nms_iou_threshold"])


DETECTION_POSTPROCESS = Opaque("TFLite_Detection_PostProcess", _detect)
