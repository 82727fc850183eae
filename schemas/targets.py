"""What each target can run, as data, and the check of a model against it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from schemas import dims
from schemas.diagnostics import Finding, choose
from schemas.graph import INT32, Array, Model, Operator
from schemas.ops.spec import NUMPY_AXES, Opaque, type_code

Limit = tuple[str, str, Callable[[Operator], bool]]  # ops, what they need, whether one has it


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    kernels: Mapping[str, str] | None = None  # ops by their data's types; None takes all of LiteRT
    type_remedy: str = ""
    max_rank: int = NUMPY_AXES
    ranks: Mapping[str, int] = field(default_factory=dict)  # of the ops that take fewer axes
    limits: tuple[Limit, ...] = ()
    is_static: bool = False
    is_firmware: bool = False  # memory is scarce, and there is no XNNPACK
    host: str | None = None  # the target that runs what an accelerator leaves

    @cached_property
    def types(self) -> dict[str, list[str]] | None:
        groups = (self.kernels or {}).items()
        return {name: types.split() for types, names in groups for name in names.split()} or None

    def takes(self, name: str, *codes: str) -> bool:
        """Whether it has the op for one of these types."""
        return self.types is None or not {"any", *codes}.isdisjoint(self.types.get(name, ()))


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


def _has_small_padded_window(op: Operator) -> bool:
    return op.options["padding"] == "VALID" or _largest(op, "filter_") <= 8


def _largest(op: Operator, prefix: str) -> int:
    return int(max(value for name, value in op.options.items() if name.startswith(prefix)))


def _has_plain_masks(op: Operator) -> bool:
    return not any(op.options.get(f"{m}_mask") for m in ("ellipsis", "new_axis", "shrink_axis"))


_LAYERS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV"
_RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
_PIN = "Pin the open dimensions with `input_shapes`."
_CUT = "Replace it in the source, or end the model before it with `outputs`."
_COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"

MICRO = Target(
    name="micro",
    kernels={
        "f32 qi8 qi16": f"""{_LAYERS} BATCH_MATMUL SUB MEAN SUM MAX_POOL_2D AVERAGE_POOL_2D
            LOGISTIC TANH SOFTMAX RELU RELU6 LEAKY_RELU ABS RSQRT SELECT_V2 TRANSPOSE PADV2
            RESIZE_NEAREST_NEIGHBOR SVDF UNIDIRECTIONAL_SEQUENCE_LSTM EMBEDDING_LOOKUP""",
        "f32 qi8 qi16 i32": """ADD MUL SQUARED_DIFFERENCE UNPACK SPLIT SPLIT_V PAD FILL
            DYNAMIC_UPDATE_SLICE""",
        "f32 qi8 qi16 i32 i64": "MAXIMUM MINIMUM PACK ZEROS_LIKE",
        "f32 qi8 qi16 i32 bool": "SLICE STRIDED_SLICE",
        "f32 qi8 qi16 qu8 i32": "QUANTIZE",
        "qi8 qi16 qu8": "DEQUANTIZE",
        "f32 qi8": """PRELU ELU HARD_SWISH LOG_SOFTMAX L2_NORMALIZATION REDUCE_MAX REDUCE_MIN
            ARG_MAX ARG_MIN GATHER GATHER_ND MIRROR_PAD RESIZE_BILINEAR SPACE_TO_DEPTH
            DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND""",
        "f32 qi8 i32": "DIV",
        "f32 qi8 i32 i64 bool": _COMPARISONS,
        "f32": """EXP LOG SQRT SQUARE NEG SIN COS FLOOR CEIL ROUND FLOOR_DIV FLOOR_MOD
            L2_POOL_2D ADD_N CUMSUM""",
        "bool": "LOGICAL_AND LOGICAL_OR LOGICAL_NOT REDUCE_ALL",
        "f32 i8 i16 i32 u32 bool": "CAST",
        "any": """RESHAPE SQUEEZE EXPAND_DIMS CONCATENATION BROADCAST_TO REVERSE_V2 SHAPE
            BROADCAST_ARGS IF WHILE CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE
            TFLite_Detection_PostProcess""",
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
        (_RESIZES, "constant parameters", _has_constant_parameters),
        ("DEQUANTIZE BATCH_MATMUL MUL", "one scale for each operand", _has_single_scales),
        (f"{_LAYERS} BATCH_MATMUL", "float weights for float activations", _is_not_hybrid),
        ("DEPTHWISE_CONV_2D TRANSPOSE_CONV", "an int64 bias for int16", _has_wide_bias),
        ("GATHER GATHER_ND", "int32 indices", lambda op: op.inputs[1].dtype == INT32),
        ("TRANSPOSE BROADCAST_TO", "an axis", lambda op: op.output.rank > 0),
        ("ADD MUL", "a scale for int8 and int16", _has_scale_if_narrow),
        ("RELU6", "one grid for its operand and its result", _keeps_grid),
        ("ARG_MAX ARG_MIN", "an int32 result", lambda op: op.output.dtype == INT32),
    ),
    is_static=True,
    is_firmware=True,
)

GPU = Target(
    name="gpu",
    kernels={
        "f32 f16 qi8 qu8": f"""{_LAYERS} BATCH_MATMUL MAX_POOL_2D AVERAGE_POOL_2D MEAN LOGISTIC
            TANH SOFTMAX RELU RELU6 RELU_N1_TO_1 LEAKY_RELU PRELU ELU GELU HARD_SWISH EXP LOG
            SQRT RSQRT SQUARE SIN COS FLOOR CEIL POW SQUARED_DIFFERENCE RESIZE_BILINEAR
            RESIZE_NEAREST_NEIGHBOR QUANTIZE DEQUANTIZE DENSIFY ADD_N""",
        "f32 f16 qi8 qu8 i32 bool": f"""{_COMPARISONS} ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD ABS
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

ETHOS_U = Target(  # the U55 and U65; Vela knows their finer limits
    name="ethos-u",
    kernels={
        "qi8 qu8 qi16": f"""{_LAYERS} BATCH_MATMUL MAX_POOL_2D AVERAGE_POOL_2D MEAN LOGISTIC
            TANH SOFTMAX RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU PRELU HARD_SWISH ABS EXP
            LOG GELU ELU NEG SUM REDUCE_MAX REDUCE_MIN RSQRT
            MAXIMUM MINIMUM SQUARED_DIFFERENCE ARG_MAX QUANTIZE RESIZE_BILINEAR
            RESIZE_NEAREST_NEIGHBOR UNIDIRECTIONAL_SEQUENCE_LSTM""",
        "qi8 qu8 qi16 i32": """ADD SUB MUL RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE PACK UNPACK
            SPLIT SPLIT_V CONCATENATION SLICE STRIDED_SLICE PAD PADV2 MIRROR_PAD TILE
            REVERSE_V2""",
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

LITERT = Target(name="litert")
TARGETS = {target.name: target for target in (LITERT, MICRO, GPU, ETHOS_U)}


def target_named(name: str) -> Target:
    return TARGETS[choose("target", name, TARGETS)]


def check_target(model: Model, target: str) -> list[Finding]:
    profile = target_named(target)
    need = f"{target} needs static shapes"
    findings = [
        Finding("target-shape", f"input {name!r}", need, _PIN)
        for graph in model.entries()
        for name, array in graph.named_inputs.items()
        if profile.is_static and not dims.is_static(_allocated(array))
    ]
    has_open_inputs = bool(findings)
    for op in model.operators():
        findings += check_operator(op, profile)
        is_open = any(not dims.is_static(_allocated(y)) for y in op.outputs)
        if profile.is_static and is_open and not has_open_inputs:
            message = f"{need}, and this one depends on the data"
            findings.append(Finding("target-shape", op.place, message, _CUT))
    return list(dict.fromkeys(findings))


def _allocated(array: Array) -> dims.Shape:
    """A file's open batch is stored as 1, and so runs as that."""
    return array.shape[1:] if array.file_table else array.shape


def check_operator(op: Operator, target: Target) -> Iterator[Finding]:
    name = op.spec.name
    if target.types is None:
        return
    if name not in target.types:
        yield Finding("target-op", op.place, f"{target.name} has no {name}", _CUT)
        return
    is_opaque = isinstance(op.spec, Opaque)
    # Without a row, only the result is sure to have the type of the data.
    typed = op.spec.data_operands(op.inputs)[:1] or op.outputs[:1]
    if is_opaque and name in f"{_COMPARISONS} ARG_MAX ARG_MIN QUANTIZE DEQUANTIZE".split():
        typed = op.inputs[:1]
    for x in typed + op.outputs * (name == "CAST"):
        if not target.takes(name, type_code(x.dtype), type_code(x.dtype, quantized=True)):
            message = f"{target.name} has no {name} for {x.dtype}"
            yield Finding("target-type", op.place, message, target.type_remedy)
    if op.rank > (most := target.ranks.get(name, target.max_rank)):
        message = f"{name} takes at most {most} axes on {target.name}, and gets {op.rank}"
        yield Finding("target-rank", op.place, message, "Merge axes before this node.")
    for names, need, holds in () if is_opaque else target.limits:
        if name in names.split() and not holds(op):
            yield Finding("target-limit", op.place, f"{name} needs {need} on {target.name}", _CUT)
