"""Casts around ops that have no kernel for their type, and finds those that none can run."""

import numpy as np

from graph_transforms.rewrite import substitute
from schemas import builder as b
from schemas import ops
from schemas.errors import Finding
from schemas.graph import FLOAT32, INT32, INT64, DType, Graph, Operator
from schemas.ops.spec import DATA, type_code


def fit_kernels(graph: Graph) -> list[Finding]:
    findings = []
    for op in graph.operators():
        if op.is_sealed:
            continue
        rank = max(array.rank for array in op.inputs + op.outputs)
        if rank > op.spec.max_rank:
            message = f"{op.spec.name} takes at most {op.spec.max_rank} axes, and would get {rank}"
            findings.append(Finding("rank", op.place, message, "Merge axes before this node."))
        elif missing := _missing_type(op):
            findings += _retype(graph, op, missing)
    return findings


def _missing_type(op: Operator) -> DType | None:
    checked = op.spec.data_operands(op.inputs)[:1] + (op.outputs if op.spec is ops.CAST else [])
    codes = {type_code(array.dtype, bool(array.quantization)): array.dtype for array in checked}
    return next((dtype for code, dtype in codes.items() if not op.spec.supports(code)), None)


def _retype(graph: Graph, op: Operator, dtype: DType) -> list[Finding]:
    message = f"LiteRT has no {op.spec.name} for {dtype}"
    stand_in = _stand_in(op, dtype)
    if stand_in is None:
        return [Finding("type", op.place, message, "Use float32 or int32 in the source.")]
    operands = [
        b.cast(array, stand_in) if op.spec.operand(i) is DATA else array
        for i, array in enumerate(op.inputs)
    ]
    results = op.spec.results(*operands, **op.options)
    substitute(
        graph, op, [b.cast(r, old.dtype) for r, old in zip(results, op.outputs, strict=True)]
    )
    if np.can_cast(dtype, stand_in):
        return []
    remedy = f"It runs in {stand_in}, so larger values would come out wrong."
    return [Finding("narrowed", op.place, message, remedy, "warning")]


def _stand_in(op: Operator, dtype: DType) -> DType | None:
    """A type that holds every value; for int64, which is mostly sizes and indices, also int32."""
    if op.spec is ops.CAST or not ops.CAST.supports(type_code(dtype)):
        return None
    usable = [wide for wide in (INT32, INT64, FLOAT32) if op.spec.supports(type_code(wide))]
    exact = (wide for wide in usable if np.can_cast(dtype, wide))
    return next(exact, INT32 if dtype == INT64 and INT32 in usable else None)
