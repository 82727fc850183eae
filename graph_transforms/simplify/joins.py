"""Saves the copies that joining parts and cutting them apart again would make.

In an integer model that also keeps unlike values from sharing a grid.
"""

from itertools import accumulate

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import Array, Operator
from schemas.ops.spec import like
from schemas.ops.traits import known, normal_axis, with_dim

RULES = Rules()
LOOKBACK = 5  # in ops; a limit keeps the rewrite linear


@RULES.on(ops.SLICE)
def cancel_slice(op: Operator) -> Array | None:
    """SLICE(CONCATENATION(x, y)) -> x, also through a RESHAPE or a TRANSPOSE."""
    x, begin, size = op.inputs
    cut = [axis for axis in range(x.rank) if x.shape[axis] != op.output.shape[axis]]
    if len(cut) != 1 or begin.data is None or size.value is None or not _is_only_cut(x):
        return None
    start, count = int(begin.data[cut[0]]), op.output.shape[cut[0]]
    return _part(x, cut[0], start, count) if isinstance(count, int) and count else None


@RULES.on(ops.SPLIT)
def cancel_split(op: Operator) -> list[Array] | None:
    """SPLIT(CONCATENATION(x, y)) -> x, y, also through a RESHAPE or a TRANSPOSE."""
    x = op.inputs[1]
    axis = normal_axis(known(op.inputs[0], "the axis"), x.rank)
    count = op.output.shape[axis]
    if not isinstance(count, int) or not count or not _is_only_cut(x):
        return None
    parts = [part for i in range(len(op.outputs)) if (part := _part(x, axis, i * count, count))]
    return parts if len(parts) == len(op.outputs) else None


def _is_only_cut(x: Array) -> bool:
    """Otherwise the whole is needed too, and its moves would be made twice."""
    return not x.is_root and all(op.spec in (ops.SLICE, ops.SPLIT) for op in x.consumers)


def _part(x: Array, axis: int, start: int, count: int, steps: int = LOOKBACK) -> Array | None:
    """Some cells along an axis, if they can be had from whole parts of concatenations."""
    if (start, count) == (0, x.shape[axis]):
        return x
    op = x.made_by(ops.CONCATENATION, ops.RESHAPE, ops.TRANSPOSE)
    if op is None or not steps or x.minmax:
        return None
    source = op.inputs[0]
    if op.spec is ops.TRANSPOSE:
        part = _part(source, known(op.inputs[1], "the order")[axis], start, count, steps - 1)
        return part and like(op, part, op.inputs[1])
    if op.spec is ops.RESHAPE:
        inner = _axis_before_reshape(op, axis)
        part = None if inner is None else _part(source, inner, start, count, steps - 1)
        return part and b.reshape(part, with_dim(x.shape, axis, count))
    joined = normal_axis(op.options["axis"], x.rank)
    cuts = [(each, start, count) for each in op.inputs]
    if joined == axis:
        sizes = [size for each in op.inputs if isinstance(size := each.shape[axis], int)]
        if len(sizes) < len(op.inputs):
            return None
        cuts = []
        for each, size, end in zip(op.inputs, sizes, accumulate(sizes), strict=True):
            first, last = max(start, end - size), min(start + count, end)
            if first < last:
                cuts.append((each, first - end + size, last - first))
    parts = [part for each, at, n in cuts if (part := _part(each, axis, at, n, steps - 1))]
    return b.concat(parts, joined) if parts and len(parts) == len(cuts) else None


def _axis_before_reshape(op: Operator, axis: int) -> int | None:
    old, new = op.inputs[0].shape, op.output.shape
    if op.inputs[1].value is None:
        return None
    wanted = new[axis], dims.product(new[:axis])
    return next((i for i in range(len(old)) if (old[i], dims.product(old[:i])) == wanted), None)


@RULES.on(ops.DYNAMIC_UPDATE_SLICE)
def join_written_rows(op: Operator) -> Array | None:
    """update(update(rows, x, 0), y, 1) -> CONCATENATION(x, y, rows[2:]), in an unrolled loop."""
    if any(
        each.inputs[0] is op.output and _row_of(each) is not None for each in op.output.consumers
    ):
        return None  # the last update of the chain goes first
    rows: dict[int, Array] = {}
    base = op.output
    while base.producer and (row := _row_of(base.producer)) is not None:
        base, update, _ = base.producer.inputs
        rows.setdefault(row, update)
    parts, end = [], 0
    for row, update in sorted(rows.items()):
        parts += [b.narrow(base, 0, end, row - end), update]
        end = row + 1
    return b.concat([*parts, b.narrow(base, 0, end, base.shape[0] - end)], 0) if rows else None


def _row_of(op: Operator) -> int | None:
    if op.spec is not ops.DYNAMIC_UPDATE_SLICE:
        return None
    x, update, starts = op.inputs
    if starts.data is None or update.shape != (1, *x.shape[1:]) or not dims.is_static(x.shape[:1]):
        return None
    row = int(starts.data[0])
    return row if 0 <= row < x.shape[0] else None
