"""TFLite Micro."""

from schemas.graph import INT32, Operator
from schemas.targets.target import COMPARISONS, LAYERS, Target


def _has_constant_parameters(op: Operator) -> bool:
    return all(x.data is not None for x in op.operands("per_axis", "parameter").values())


def _has_single_scales(op: Operator) -> bool:
    return all(len(x.quantization.scales) == 1 for x in op.inputs if x.quantization)


def _is_not_hybrid(op: Operator) -> bool:
    return op.output.dtype.kind != "f" or not any(x.quantization for x in op.inputs)


def _has_scale_if_narrow(op: Operator) -> bool:
    return op.output.dtype.itemsize > 2 or op.output.quantization is not None


def _keeps_grid(op: Operator) -> bool:
    return op.inputs[0].quantization == op.output.quantization


def _has_wide_bias(op: Operator) -> bool:
    biases = op.operands("bias").values()
    return op.output.dtype.name != "int16" or all(x.dtype.name == "int64" for x in biases)


def _clamps_no_int32(op: Operator) -> bool:
    return op.output.dtype != INT32 or not op.activation


def _pairs_uint8_with_int8(op: Operator) -> bool:
    names = {op.inputs[0].dtype.name, op.output.dtype.name}
    return "uint8" not in names or "int8" in names


def _has_whole_bytes(op: Operator) -> bool:
    return not any(x.quantization and x.quantization.bits == 4 for x in op.inputs)


def _pads_nothing(op: Operator) -> bool:
    return (paddings := op.inputs[2].data) is not None and not paddings.any()


RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
CUSTOM_OPS = """TFLite_Detection_PostProcess CIRCULAR_BUFFER SignalDelay SignalEnergy
    SignalFftAutoScale SignalFilterBank SignalFilterBankLog SignalFilterBankSpectralSubtraction
    SignalFilterBankSquareRoot SignalFramer SignalIrfft SignalOverlapAdd SignalPCAN SignalRfft
    SignalStacker SignalWindow"""

MICRO = Target(
    name="micro",
    kernels={
        "f32 qi8 qi16": f"""{LAYERS} BATCH_MATMUL MEAN SUM MAX_POOL_2D AVERAGE_POOL_2D
            LOGISTIC TANH SOFTMAX RELU RELU6 LEAKY_RELU ABS RSQRT SELECT_V2 TRANSPOSE
            RESIZE_NEAREST_NEIGHBOR SVDF UNIDIRECTIONAL_SEQUENCE_LSTM EMBEDDING_LOOKUP""",
        "f32 qi8 qi16 i32": """ADD SUB MUL SQUARED_DIFFERENCE UNPACK SPLIT SPLIT_V PAD PADV2
            FILL DYNAMIC_UPDATE_SLICE""",
        "f32 qi8 qi16 i32 i64": "MAXIMUM MINIMUM PACK ZEROS_LIKE",
        "f32 qi8 qi16 i32 bool": "SLICE STRIDED_SLICE",
        "f32 qi8 qi16 i32 i64 bool": "CONCATENATION",
        "f32 qi8 qi16 qu8 i32": "QUANTIZE",
        "qi8 qi16 qu8": "DEQUANTIZE",
        "f32 qi8": """PRELU ELU HARD_SWISH LOG_SOFTMAX L2_NORMALIZATION REDUCE_MAX REDUCE_MIN
            ARG_MAX ARG_MIN GATHER GATHER_ND MIRROR_PAD RESIZE_BILINEAR SPACE_TO_DEPTH
            DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND""",
        "f32 qi8 i32": "DIV",
        "f32 qi8 i32 i64 bool": COMPARISONS,
        "f32": """EXP LOG SQRT SQUARE NEG SIN COS FLOOR CEIL ROUND FLOOR_DIV FLOOR_MOD
            L2_POOL_2D ADD_N CUMSUM""",
        "bool": "LOGICAL_AND LOGICAL_OR LOGICAL_NOT REDUCE_ALL",
        "f32 i8 i16 i32 u32 bool": "CAST",
        "any": f"""RESHAPE SQUEEZE EXPAND_DIMS BROADCAST_TO REVERSE_V2 SHAPE
            BROADCAST_ARGS IF WHILE CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE
            {CUSTOM_OPS}""",
    },
    type_remedy='Use float32 or `quantize="int8"`, and int32 for `input_type` and `output_type`.',
    max_rank=6,
    ranks={
        **dict.fromkeys(("TRANSPOSE", "SLICE", "PAD", "PADV2", "BROADCAST_TO"), 5),
        **dict.fromkeys(("STRIDED_SLICE", "PRELU", "L2_NORMALIZATION"), 4),
    },
    limits=(
        ("CONCATENATION", "at most 10 inputs", lambda op: len(op.inputs) <= 10),
        ("PAD PADV2 TRANSPOSE STRIDED_SLICE", "constant parameters", _has_constant_parameters),
        (RESIZES, "constant parameters", _has_constant_parameters),
        ("DEQUANTIZE BATCH_MATMUL MUL", "one scale for each operand", _has_single_scales),
        (f"{LAYERS} BATCH_MATMUL", "float weights for float activations", _is_not_hybrid),
        ("DEPTHWISE_CONV_2D TRANSPOSE_CONV", "an int64 bias for int16", _has_wide_bias),
        ("GATHER GATHER_ND", "int32 indices", lambda op: op.inputs[1].dtype == INT32),
        ("TRANSPOSE BROADCAST_TO", "an axis", lambda op: op.output.rank > 0),
        ("SLICE STRIDED_SLICE", "a result that is not empty", lambda op: 0 not in op.output.shape),
        ("ADD SUB MUL", "a scale for int8 and int16", _has_scale_if_narrow),
        ("RELU6", "one grid for its operand and its result", _keeps_grid),
        ("ARG_MAX ARG_MIN SHAPE", "an int32 result", lambda op: op.output.dtype == INT32),
        ("ADD", "no fused activation for int32", _clamps_no_int32),
        ("QUANTIZE", "int8 on the other side of uint8", _pairs_uint8_with_int8),
        ("GATHER", "a table of at least 8 bits", _has_whole_bytes),
        ("SPACE_TO_BATCH_ND", "paddings of 0", _pads_nothing),  # it leaves the padding unwritten
    ),
    is_static=True,
    is_firmware=True,
)
