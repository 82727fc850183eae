"""Casts around ops that have no kernel for their type, and finds those that none can run."""

import numpy as np

from graph_transforms.context import Context
from graph_transforms.rewrite import substitute
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import Finding, UnsupportedError
from schemas.graph import FLOAT32, INT32, INT64, Array, DType, Graph, Model, Operator
from schemas.ops.runtimes import is_too_new
from schemas.ops.spec import DATA, SAME_SCALE, Move, moving, type_code
from schemas.ops.versions import Runtime

UINT32, UINT64 = np.dtype("uint32"), np.dtype("uint64")
# LiteRT can only move uint64, so it is computed in int64. These give the same bits in both.
MODULAR = [ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.SUM, ops.REDUCE_PROD, ops.CUMSUM]
EQUALITIES = [ops.EQUAL, ops.NOT_EQUAL]
# These only compare, so they are right once the top bit is flipped.
ORDERED = [ops.LESS, ops.LESS_EQUAL, ops.GREATER, ops.GREATER_EQUAL, ops.TOPK_V2]
ORDERED += [ops.ARG_MAX, ops.ARG_MIN, *moving(Move.COMPARES)]


def fit_kernels(model: Model, context: Context) -> None:
    for graph in model.graphs():
        for op in graph.operators():
            if op.is_verbatim:
                continue
            if fault := op.rank_fault:
                remedy = "Merge axes" if op.rank > op.spec.max_rank else "Add an axis"
                context.log.add(Finding("rank", op.place, fault, f"{remedy} before this node."))
            elif missing := _missing_type(op):
                context.log.add(*_retype(graph, op, missing))
            elif (late := _late_type(op, context.deployment.runtime)) is not None:
                _retype(graph, op, late)
    context.log.raise_errors(UnsupportedError, "TFLite has no kernels for parts of this model:")


def _missing_type(op: Operator) -> DType | None:
    checked = op.spec.data_operands(op.inputs)[:1] + (op.outputs if op.spec is ops.CAST else [])
    codes = {type_code(array.dtype, bool(array.quantization)): array.dtype for array in checked}
    return next((dtype for code, dtype in codes.items() if not op.spec.supports(code)), None)


def _late_type(op: Operator, newest: Runtime | None) -> DType | None:
    """A type that the runtime lacks for this op, while it has one that holds every value."""
    if not is_too_new(op, newest) or not (data := op.spec.data_operands(op.inputs)):
        return None
    dtype = data[0].dtype
    if data[0].quantization or op.spec is ops.BITCAST or (wide := _stand_in(op, dtype)) is None:
        return None
    is_exact = np.can_cast(dtype, wide)
    return dtype if is_exact and not is_too_new(op, newest, type_code(wide)) else None


def _retype(graph: Graph, op: Operator, dtype: DType) -> list[Finding]:
    if op.spec is ops.CAST and dtype == UINT64:
        substitute(graph, op, [_converted(op.inputs[0], op.output.dtype)])
        return []
    if op.spec is ops.DIV and dtype in (UINT32, INT64) and any(map(_exceeds_int32, op.inputs)):
        quotient = b.long_division(*(b.cast(array, INT64) for array in op.inputs))
        substitute(graph, op, [b.cast(quotient, dtype)])
        return []
    message = f"LiteRT has no {op.spec.name} for {dtype}"
    stand_in = _stand_in(op, dtype)
    if stand_in is None:
        return [Finding("type", op.place, message, "Use float32 or int32 in the source.")]
    is_sign_blind = op.spec.result is SAME_SCALE or op.spec in MODULAR + EQUALITIES + ORDERED
    same_bits = (dtype, stand_in) == (UINT64, INT64) and is_sign_blind

    def flipped(x: Array) -> Array:
        return ops.ADD(x, np.iinfo(INT64).min) if same_bits and op.spec in ORDERED else x

    operands = [
        flipped(_converted(array, stand_in)) if op.spec.operand(i) is DATA else array
        for i, array in enumerate(op.inputs)
    ]
    pairs = zip(op.spec.results(*operands, **op.options), op.outputs, strict=True)
    results = [_converted(flipped(y) if old.dtype == dtype else y, old.dtype) for y, old in pairs]
    substitute(graph, op, results)
    if same_bits or np.can_cast(dtype, stand_in):
        return []
    remedy = f"It runs in {stand_in}, so larger values would come out wrong."
    return [Finding("narrowed", op.place, message, remedy, "warning")]


def _exceeds_int32(x: Array) -> bool:
    """Whether large values are to be expected. Most int64 values are sizes and indices."""
    if x.data is not None and (x.data != x.data.astype(INT32)).any():
        return True
    op = x.made_by(ops.CAST)
    return (op.inputs[0] if op and x.dtype == INT64 else x).dtype == UINT32


def _stand_in(op: Operator, dtype: DType) -> DType | None:
    """A type that holds every value; failing that, for an integer, the widest signed one."""
    if op.spec is ops.CAST or not (dtype == UINT64 or ops.CAST.supports(type_code(dtype))):
        return None
    usable = [wide for wide in (INT32, INT64, FLOAT32) if op.spec.supports(type_code(wide))]
    exact = (wide for wide in usable if np.can_cast(dtype, wide))
    signed = [wide for wide in usable if wide.kind == "i" and dtype.kind in "iu"]
    return next(exact, signed[-1] if signed else None)


def _converted(x: Array, dtype: DType) -> Array:
    """A cast that may be from or to uint64."""
    if x.dtype == UINT64 and dtype.kind == "f":
        signed = b.cast(b.bitcast(x, INT64), FLOAT32)
        return b.cast(ops.SELECT_V2(ops.LESS(signed, 0), ops.ADD(signed, 2.0**64), signed), dtype)
    if x.dtype.kind == "f" and dtype == UINT64:
        x = b.cast(x, FLOAT32)
        x = ops.SELECT_V2(ops.LESS(x, 2.0**63), x, ops.SUB(x, 2.0**64))
    return b.wrapped(x, dtype)
