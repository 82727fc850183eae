"""LiteRT's GPU accelerator and the older GPU delegate."""

from schemas.graph import INT32, Operator
from schemas.targets.target import COMPARISONS, LAYERS, Target


def _has_plain_masks(op: Operator) -> bool:
    return not any(op.options.get(f"{m}_mask") for m in ("ellipsis", "new_axis", "shrink_axis"))


GPU = Target(
    name="gpu",
    kernels={
        "f32 f16 qi8 qu8": f"""{LAYERS} BATCH_MATMUL MAX_POOL_2D AVERAGE_POOL_2D MEAN LOGISTIC
            TANH SOFTMAX RELU RELU6 RELU_N1_TO_1 LEAKY_RELU PRELU ELU GELU HARD_SWISH EXP LOG
            SQRT RSQRT SQUARE SIN COS FLOOR CEIL POW SQUARED_DIFFERENCE RESIZE_BILINEAR
            RESIZE_NEAREST_NEIGHBOR QUANTIZE DEQUANTIZE DENSIFY ADD_N""",
        "f32 f16 qi8 qu8 i32 bool": f"""{COMPARISONS} ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD ABS
            NEG SIGN MAXIMUM MINIMUM SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD CUMSUM CAST SELECT
            SELECT_V2 LOGICAL_AND LOGICAL_OR LOGICAL_NOT ONE_HOT RESHAPE TRANSPOSE PACK SPLIT
            SPLIT_V CONCATENATION SLICE STRIDED_SLICE PAD PADV2 MIRROR_PAD TILE GATHER
            REVERSE_V2 SPACE_TO_DEPTH DEPTH_TO_SPACE""",
    },
    type_remedy="Use float32, float16 or int8, and int32 for `input_type` and `output_type`.",
    max_rank=4,
    limits=(
        ("SLICE STRIDED_SLICE", "3 or 4 axes", lambda op: op.inputs[0].rank >= 3),
        ("STRIDED_SLICE", "no ellipsis, new-axis or shrink mask", _has_plain_masks),
        ("GATHER", "int32 indices", lambda op: op.inputs[1].dtype == INT32),
        ("GATHER", "indices with one axis", lambda op: op.inputs[1].rank == 1),
        ("MIRROR_PAD", "the mode REFLECT", lambda op: op.options["mode"] == "REFLECT"),
        ("SOFTMAX", "a beta of 1", lambda op: op.options["beta"] == 1),
        ("FULLY_CONNECTED", "a computed input", lambda op: op.inputs[0].data is None),
    ),
    is_static=True,
    host="litert",
)
