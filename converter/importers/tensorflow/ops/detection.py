"""The last node of an SSD detector, as the Object Detection API exports it for TFLite."""

from typing import Any

from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from converter.importers.tensorflow.registry import lowers
from schemas import dims
from schemas.diagnostics import InvalidOperands
from schemas.graph import FLOAT32, Array, Operator, StoredOperator
from schemas.ops.detection import DETECTION_POSTPROCESS


@lowers(DETECTION_POSTPROCESS.name)
def detection_postprocess(
    encodings: Array,
    scores: Array,
    anchors: Array,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Array]:
    """Its operands stay float in a quantized file, so that the anchors are not rounded."""
    operands = [encodings, scores, anchors]
    counts = {
        "max_detections": int(max_detections),
        "max_classes_per_detection": int(max_classes_per_detection),
        "detections_per_class": int(detections_per_class),
        "num_classes": int(num_classes),
    }
    scales = {"y_scale": y_scale, "x_scale": x_scale, "h_scale": h_scale, "w_scale": w_scale}
    for name, value in (counts | scales).items():
        if not value > 0:
            raise InvalidOperands(f"{name} must be positive, but is {value}")
    if not 0 < nms_iou_threshold <= 1:
        raise InvalidOperands(f"nms_iou_threshold must be in (0, 1], but is {nms_iou_threshold}")
    _check_operands(operands, num_classes)
    options = {
        **counts,
        **scales,
        "nms_score_threshold": nms_score_threshold,
        "nms_iou_threshold": nms_iou_threshold,
        "use_regular_nms": bool(use_regular_nms),
    }
    rows = counts["max_detections"] * counts["max_classes_per_detection"]
    results = [Array(FLOAT32, shape) for shape in ((1, rows, 4), (1, rows), (1, rows), (1,))]
    stored = _stored(options, len(operands), len(results))
    return Operator(DETECTION_POSTPROCESS, operands, results, options, file_table=stored).outputs


def _check_operands(operands: list[Array], num_classes: int) -> None:
    """The kernel checks little of this, and would read past the anchors."""
    if not all(dims.is_static(x.shape) for x in operands):
        raise dims.Undecidable("its kernel needs fixed sizes, and a batch of 1")
    shapes = [list(dims.fixed(x.shape)) for x in operands]
    match shapes:
        case [[1, boxes, coordinates], [1, scored, columns], [anchored, 4]] if (
            boxes == scored == anchored
            and coordinates >= 4
            and columns - num_classes in (0, 1)
            and all(x.dtype == FLOAT32 for x in operands)
        ):
            return
    raise InvalidOperands(
        f"it takes float boxes [1, N, 4], scores [1, N, {num_classes} or {num_classes + 1}] and "
        f"anchors [N, 4], but gets {shapes}"
    )


def _stored(options: dict[str, Any], inputs: int, outputs: int) -> StoredOperator:
    table = schema.OperatorT()
    table.inputs, table.outputs = list(range(inputs)), list(range(outputs))
    table.customOptions = list(flexbuffers.Dumps(options))
    return StoredOperator(table, "CUSTOM", 1, DETECTION_POSTPROCESS.name.encode())
