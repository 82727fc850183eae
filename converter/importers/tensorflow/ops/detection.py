"""Non-maximum suppression, by itself and as the Object Detection API exports it for TFLite."""

from dataclasses import asdict, dataclass

from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from converter.importers.common.lowering import AttributeGroup
from converter.importers.tensorflow.registry import lowers
from converter.options.groups import Selection
from schemas import builder as b
from schemas import dims, ops
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.graph import FLOAT32, INT32, Array, Operator, StoredOperator
from schemas.ops.detection import DETECTION_POSTPROCESS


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


@dataclass(frozen=True, kw_only=True)
class Postprocessing(AttributeGroup):
    """In the order in which the file has them."""

    max_detections: int
    max_classes_per_detection: int
    detections_per_class: int = 100
    num_classes: int
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    nms_score_threshold: float
    nms_iou_threshold: float
    use_regular_nms: bool = False


@lowers(DETECTION_POSTPROCESS.name)
def postprocess(
    encodings: Array, scores: Array, anchors: Array, how: Postprocessing
) -> list[Array]:
    """The last node of an SSD. Its operands stay float, so that the anchors are not rounded."""
    operands, options = [encodings, scores, anchors], asdict(how)
    for name, value in options.items():
        if "nms" not in name and not value > 0:
            raise InvalidOperands(f"{name} must be positive, but is {value}")
    if not 0 < (overlap := how.nms_iou_threshold) <= 1:
        raise InvalidOperands(f"nms_iou_threshold must be in (0, 1], but is {overlap}")
    _check_operands(operands, how.num_classes)
    rows = how.max_detections * how.max_classes_per_detection
    results = [Array(FLOAT32, shape) for shape in ((1, rows, 4), (1, rows), (1, rows), (1,))]
    table = schema.OperatorT()
    table.inputs, table.outputs = list(range(len(operands))), list(range(len(results)))
    table.customOptions = list(flexbuffers.Dumps(options))
    stored = StoredOperator(table, "CUSTOM", 1, DETECTION_POSTPROCESS.name.encode())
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
