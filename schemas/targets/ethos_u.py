"""Arm's Ethos-U."""

from schemas import dims
from schemas.graph import Model, Operator
from schemas.ops.reductions import reduced_axes
from schemas.targets.target import LAYERS, Target

NPU_OP = "ethos-u"  # the custom op into which Vela compiles what the NPU runs


def is_compiled(model: Model) -> bool:
    return any(op.spec.name == NPU_OP for op in model.operators())


def _has_small_padded_window(op: Operator) -> bool:
    return op.options["padding"] == "VALID" or _largest(op, "filter_") <= 8


def _has_short_padded_strides(op: Operator) -> bool:
    is_plain = op.options["padding"] == "VALID" and _largest(op, "dilation_") == 1
    return is_plain or _largest(op, "stride_") <= 3


def _largest(op: Operator, prefix: str) -> int:
    return int(max([1, *(value for name, value in op.options.items() if name.startswith(prefix))]))


def _has_strides_of_2(op: Operator) -> bool:
    strides = op.options["stride_h"], op.options["stride_w"]
    sides = zip(strides, op.inputs[2].shape[1:3], op.inputs[1].shape[1:3], strict=True)
    return strides == (1, 1) or all(side[0] == 2 or side == (1, 1, 1) for side in sides)


def _averages_one_picture(op: Operator) -> bool:
    x, axes = op.inputs
    if axes.data is None:
        return False
    is_flat = x.rank < 3 or 1 in x.shape[-3:]
    return set(x.shape[:-3]) <= {1} and (is_flat or x.rank - 1 not in reduced_axes(x, axes))


def _averages_short_axes(op: Operator) -> bool:
    x, axes = op.inputs
    gone = () if axes.data is None else reduced_axes(x, axes)
    return all(dims.nominal_size([x.shape[axis]]) <= 4096 for axis in gone)


def _steps_over_pixels(op: Operator) -> bool:
    if (strides := op.inputs[3].data) is None:
        return False
    return bool((strides > 0).all() and (strides[:-3] == 1).all() and (strides[-1:] == 1).all())


def _picks_among_few_channels(op: Operator) -> bool:
    x, axes = op.inputs
    is_last = axes.data is not None and reduced_axes(x, axes) == {x.rank - 1}
    return is_last and dims.nominal_size(x.shape[-1:]) <= 127


def _doubles(op: Operator) -> bool:
    old, new = op.inputs[0].shape[1:3], op.output.shape[1:3]
    if old in ((1, 1), new) or not dims.is_static(old + new):
        return True
    is_centred = op.spec.name == "RESIZE_BILINEAR" and op.options["half_pixel_centers"]
    ends = int(op.options["align_corners"])
    sides = [(a - ends, b - ends) for a, b in zip(old, new, strict=True) if (a, b) != (1, 1)]
    factors = (2,) if is_centred else (2, 4, 8)
    return any(all(a * factor == b for a, b in sides) for factor in factors)


ETHOS_U = Target(  # the U55 and U65; Vela knows their finer limits
    name="ethos-u",
    kernels={
        "qi8 qu8 qi16": f"""{LAYERS} MAX_POOL_2D AVERAGE_POOL_2D MEAN LOGISTIC TANH SOFTMAX RELU
            RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU PRELU HARD_SWISH ABS EXP NEG SUM REDUCE_MAX
            REDUCE_MIN MAXIMUM MINIMUM SQUARED_DIFFERENCE ARG_MAX QUANTIZE RESIZE_BILINEAR
            RESIZE_NEAREST_NEIGHBOR UNIDIRECTIONAL_SEQUENCE_LSTM PACK UNPACK SPLIT SPLIT_V
            CONCATENATION SLICE STRIDED_SLICE PAD PADV2 TILE REVERSE_V2""",
        "qi8 qu8 qi16 i32": "ADD SUB MUL RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE MIRROR_PAD",
        "qi8 qi16": "LOG RSQRT",
        "qi8 qu8": "GELU",
        "qi8": "BATCH_MATMUL ELU",
        "any": NPU_OP,
    },
    type_remedy='Convert with `quantize="int8"` and `io_type="int8"`.',
    max_rank=6,
    limits=(
        ("DEPTHWISE_CONV_2D", "strides of at most 3", lambda op: _largest(op, "stride_") <= 3),
        (
            "CONV_2D MAX_POOL_2D AVERAGE_POOL_2D",
            "strides of at most 3 if it pads or dilates",
            _has_short_padded_strides,
        ),
        ("AVERAGE_POOL_2D", "a window of at most 8x8 if it pads", _has_small_padded_window),
        ("TRANSPOSE_CONV", "strides that are both 1 or both 2", _has_strides_of_2),
        ("MEAN", "a batch of 1, and to keep the channels of a picture", _averages_one_picture),
        ("MEAN", "axes of at most 4096", _averages_short_axes),
        ("STRIDED_SLICE", "positive strides, of 1 but for height and width", _steps_over_pixels),
        ("ARG_MAX", "the last axis, of at most 127", _picks_among_few_channels),
        (
            "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
            "one factor of 2, 4 or 8, and of 2 if bilinear with half-pixel centres",
            _doubles,
        ),
    ),
    is_static=True,
    is_firmware=True,
    host="micro",
)
