"""Arm's Ethos-U."""

from schemas.graph import Model, Operator
from schemas.targets.target import LAYERS, Target

NPU_OP = "ethos-u"  # the custom op into which Vela compiles what the NPU runs


def is_compiled(model: Model) -> bool:
    return any(op.spec.name == NPU_OP for op in model.operators())


def _has_small_padded_window(op: Operator) -> bool:
    return op.options["padding"] == "VALID" or _largest(op, "filter_") <= 8


def _largest(op: Operator, prefix: str) -> int:
    return int(max(value for name, value in op.options.items() if name.startswith(prefix)))


ETHOS_U = Target(  # the U55 and U65; Vela knows their finer limits
    name="ethos-u",
    kernels={
        "qi8 qu8 qi16": f"""{LAYERS} BATCH_MATMUL MAX_POOL_2D AVERAGE_POOL_2D MEAN LOGISTIC
            TANH SOFTMAX RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU PRELU HARD_SWISH ABS EXP
            LOG GELU ELU NEG SUM REDUCE_MAX REDUCE_MIN RSQRT
            MAXIMUM MINIMUM SQUARED_DIFFERENCE ARG_MAX QUANTIZE RESIZE_BILINEAR
            RESIZE_NEAREST_NEIGHBOR UNIDIRECTIONAL_SEQUENCE_LSTM""",
        "qi8 qu8 qi16 i32": """ADD SUB MUL RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE PACK UNPACK
            SPLIT SPLIT_V CONCATENATION SLICE STRIDED_SLICE PAD PADV2 MIRROR_PAD TILE
            REVERSE_V2""",
        "any": NPU_OP,
    },
    type_remedy='Convert with `quantize="int8"` and `io_type="int8"`.',
    max_rank=6,
    limits=(
        ("DEPTHWISE_CONV_2D", "strides of at most 3", lambda op: _largest(op, "stride_") <= 3),
        ("AVERAGE_POOL_2D", "a window of at most 8x8 if it pads", _has_small_padded_window),
    ),
    is_static=True,
    is_firmware=True,
    host="micro",
)
