"""Elementwise ops and products, with operands that the GPU would misread."""

from graph_transforms.legalize.copies import copied
from graph_transforms.legalize.gpu.mending import Mends, lifted, shaped_as, swapped, tiled
from schemas import builder as b
from schemas import ops
from schemas.graph import Array, Operator
from schemas.ops.spec import like
from schemas.targets import gpu_forms as forms

RULES = Mends()


@RULES.on(forms.aligns_constant, forms.aligns_operands, forms.has_no_computed_scalar)
def broadcast_in_four_axes(op: Operator) -> Array:
    """x + k -> RESHAPE(RESHAPE(x) + k), where both have four axes."""
    operands = (x if forms.is_constant(x) and not x.rank else lifted(x) for x in op.inputs)
    return shaped_as(like(op, *operands), op)


@RULES.on(forms.has_distinct_operands)
def copy_repeated_operand(op: Operator) -> Array | None:
    """x - x -> x - copy(x)."""
    if op.spec in ops.COMPARISONS and op.inputs[0].dtype.kind == "f":
        return None  # it tests for NaN, which shaders take for impossible
    operands = enumerate(op.inputs)
    return like(
        op, *(copied(x) if x.data is None and x in op.inputs[:i] else x for i, x in operands)
    )


@RULES.on(forms.starts_with_computed)
def compute_first_operand(op: Operator) -> Array:
    """k // x -> (x * 0 + k) // x, for integers."""
    k, x = op.inputs
    return like(op, ops.ADD(ops.MUL(x, 0), k), x)


@RULES.on(forms.aligns_condition)
def select_in_four_axes(op: Operator) -> Array:
    """SELECT_V2(c, x, y) -> RESHAPE(SELECT_V2(RESHAPE(c), ...))."""
    return shaped_as(like(op, *(lifted(x) if x.rank else x for x in op.inputs)), op)


@RULES.on(forms.has_full_choices)
def select_among_full_arrays(op: Operator) -> Array:
    """SELECT_V2(c, x, y) -> SELECT_V2(c, TILE(x), TILE(y)), in four axes."""
    shape = (1,) * (4 - op.output.rank) + op.output.shape
    choices = (tiled(x, shape) if x.rank else x for x in op.inputs[1:])
    return shaped_as(like(op, lifted(op.inputs[0]), *choices), op)


@RULES.on(forms.reads_stored_table)
def widen_after_lookup(op: Operator) -> Array | None:
    """GATHER(DEQUANTIZE(k), i) -> CAST(GATHER(k, i)), for a float16 k."""
    if (widening := op.inputs[0].made_by(ops.DEQUANTIZE)) is None:
        return None
    return b.cast(like(op, *widening.inputs, op.inputs[1]), op.output.dtype)


@RULES.on(forms.transposes_nothing)
def transpose_outside_product(op: Operator) -> Array:
    """BATCH_MATMUL(x, y, adj_y=True) -> BATCH_MATMUL(x, TRANSPOSE(y))."""
    flags = op.options["adj_x"], op.options["adj_y"]
    operands = (swapped(x) if flag else x for x, flag in zip(op.inputs, flags, strict=True))
    return like(op, *operands, adj_x=False, adj_y=False)


@RULES.on(forms.has_equal_batches)
def repeat_matrices(op: Operator) -> Array:
    """BATCH_MATMUL(x, y) -> BATCH_MATMUL(TILE(x), TILE(y))."""
    return like(op, *(tiled(x, op.output.shape[:-2] + x.shape[-2:]) for x in op.inputs))


@RULES.on(forms.has_computed_input)
def put_constant_second(op: Operator) -> Array | None:
    """k @ x -> (x.T @ k.T).T."""
    if op.spec is not ops.BATCH_MATMUL or forms.is_constant(op.inputs[1]):
        return None
    return swapped(like(op, *map(swapped, reversed(op.inputs))))
