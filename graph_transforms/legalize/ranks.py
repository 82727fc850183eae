"""Merges axes around ops that have more of them than their kernels take.

Neighbouring axes that an op treats alike become one. Where that is not enough, the op is done in
several steps, each on one axis.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from itertools import groupby
from typing import TypeAlias

import numpy as np

from graph_transforms.rewrite import Rules
from graph_transforms.simplify.movement import drop_idle_move, merge_reshapes
from schemas import builder as b
from schemas import dims, ops
from schemas.dims import Dim, Shape
from schemas.graph import Array, Graph, Operator
from schemas.ops.reductions import reduced_axes
from schemas.ops.runtimes import USUAL_RUNTIME, is_too_new
from schemas.ops.spec import PARAMETER_ROLES, TABLE, OpSpec, like
from schemas.ops.traits import broadcast, known

Groups: TypeAlias = list[list[int]]
# Takes the op and the rank to aim for. The results have the right elements, in any shape.
Merger: TypeAlias = Callable[[Operator, int], list[Array]]

PREFERRED_RANK = 5  # older runtimes stop there
ELEMENTWISE = [spec for spec in TABLE.values() if spec.infer is broadcast]
REDUCTIONS = [spec for spec in TABLE.values() if spec.table == "ReducerOptions"]
ALONG_AXIS = [ops.CONCATENATION, ops.SPLIT, ops.CUMSUM, ops.ARG_MAX, ops.ARG_MIN, ops.REVERSE_V2]
BY_ROWS = [ops.SOFTMAX, ops.LOG_SOFTMAX, ops.L2_NORMALIZATION, ops.TOPK_V2, ops.FULLY_CONNECTED]
# For an axis that the op leaves alone: its row in each per-axis operand.
IDLE_ROWS: dict[OpSpec, list[object]] = {
    **{spec: [[0, 0]] for spec in (ops.PAD, ops.PADV2, ops.MIRROR_PAD)},
    ops.SLICE: [0, -1],
    ops.STRIDED_SLICE: [0, 0, 1],
    ops.TILE: [1],
}


def merge_axes(graph: Graph, most: int | None = None) -> None:
    """`most` is a target's own limit, of 4 or more. What cannot be brought within it stays."""
    if all(op.rank <= min(most or PREFERRED_RANK, _preferred_rank(op)) for op in graph.live):
        return
    rules = Rules()
    rules.on(ops.RESHAPE)(drop_idle_move)
    rules.on(ops.RESHAPE)(merge_reshapes)
    rules.on(ops.FAKE_QUANT)(partial(_round_before_reshape, most=most or PREFERRED_RANK))
    rules.on(*MERGERS)(partial(_with_fewer_axes, most=most))
    rules.apply(graph)


def _preferred_rank(op: Operator) -> int:
    """Some kernels got their fifth axis only lately, and abort without it."""
    is_late = op.rank == PREFERRED_RANK and is_too_new(op, USUAL_RUNTIME)
    return PREFERRED_RANK - is_late


def _with_fewer_axes(op: Operator, most: int | None) -> list[Array] | None:
    """op(x) -> RESHAPE(op(RESHAPE(x))), with fewer axes in between."""
    limit = min(op.spec.max_rank, most or op.spec.max_rank)
    if op.rank <= min(limit, _preferred_rank(op)) or not _is_plain(op):
        return None
    results = MERGERS[op.spec](op, limit)
    last = results[0].producer
    if last and last.spec is op.spec and last.rank >= op.rank:
        return None
    return [b.reshape(new, old.shape) for new, old in zip(results, op.outputs, strict=True)]


def _round_before_reshape(op: Operator, most: int) -> Array | None:
    """FAKE_QUANT(RESHAPE(x)) -> RESHAPE(FAKE_QUANT(x)), so that the RESHAPE can meet the next."""
    reshape, trained = op.inputs[0].sole_producer(ops.RESHAPE), op.options.get("trained")
    if not reshape or len(op.inputs) > 1 or (trained and trained.axis is not None):
        return None
    x, shape = reshape.inputs
    return like(reshape, like(op, x), shape) if x.rank <= most < op.rank else None


def _is_plain(op: Operator) -> bool:
    """Its parameters are known, so that the shape of its result can be restored."""
    parameters = op.operands(*PARAMETER_ROLES).values()
    symbols = (s for array in op.outputs for dim in array.shape for s in dims.symbols_in(dim))
    return (
        all(array.value is not None for array in parameters)
        and not any(array.quantization or 0 in array.shape for array in op.inputs + op.outputs)
        and not any(symbol.origin in op.outputs for symbol in symbols)
    )


def _runs(kinds: Sequence[Hashable]) -> Groups:
    """Neighbouring axes of one kind. Those of the kind None have size 1, and are left out."""
    axes = (axis for axis, kind in enumerate(kinds) if kind is not None)
    return [list(run) for _, run in groupby(axes, kinds.__getitem__)]


def _around(rank: int, axes: Collection[int]) -> Groups:
    """Each of these axes alone, and the runs between them."""
    return _runs([axis if axis in axes else "other" for axis in range(rank)])


def _sizes(shape: Shape, groups: Groups) -> list[Dim]:
    return [dims.product(shape[axis] for axis in group) for group in groups]


def _merged(x: Array, groups: Groups) -> Array:
    return b.reshape(x, _sizes(x.shape, groups))


def _broadcasting(op: Operator, limit: int) -> list[Array]:
    shape = op.output.shape
    operands = [b.with_rank(x, len(shape)) for x in op.inputs]
    kept = 2 if op.spec is ops.BATCH_MATMUL else 0  # the matrices' own axes stay as they are
    split = len(shape) - kept

    def kind(axis: int) -> Hashable:
        column = [x.shape[axis] for x in operands]
        if any(size not in (1, shape[axis]) for size in column):
            return axis  # which operand repeats is known only at run time
        return None if shape[axis] == 1 else tuple(size == 1 for size in column)

    groups = _runs([kind(axis) for axis in range(split)])
    if len(groups) + kept > limit:
        operands = [
            x if set(x.shape[:split]) == {1} else b.broadcast_to(x, shape[:split] + x.shape[split:])
            for x in operands
        ]
        groups = [list(range(split))]
    groups += [[axis] for axis in range(split, len(shape))]
    return [like(op, *(_merged(x, groups) for x in operands))]


def _by_rows(op: Operator, limit: int) -> list[Array]:
    x, *rest = op.inputs
    if op.spec is ops.FULLY_CONNECTED and x.shape[-1] != rest[0].shape[1]:
        rows = b.reshape(x, (dims.product(op.output.shape[:-1]), rest[0].shape[1]))
    else:
        rows = _merged(x, _around(x.rank, [x.rank - 1]))
    return op.spec.results(rows, *rest, **op.options)


def _along_one_axis(op: Operator, limit: int) -> list[Array]:
    rank = op.spec.data_operands(op.inputs)[0].rank
    slot = next((i for i, each in enumerate(op.spec.operands) if each.role == "axes"), None)
    given = op.options["axis"] if slot is None else known(op.inputs[slot], "the axis")
    if np.size(given) != 1:
        return op.outputs
    axis = np.ravel(given).item() % rank
    groups = _around(rank, [axis])
    moved = groups.index([axis])
    operands = [
        np.full(np.shape(given), moved) if i == slot else _merged(x, groups)
        for i, x in enumerate(op.inputs)
    ]
    return op.spec.results(*operands, **op.options | ({"axis": moved} if slot is None else {}))


def _gather(op: Operator, limit: int) -> list[Array]:
    x, indices = op.inputs
    axis, batch = op.options["axis"] % x.rank, op.options["batch_dims"]
    lead = [list(range(batch))] if batch else []
    before = [*lead, list(range(batch, axis))] if axis > batch else lead
    after = [list(range(axis + 1, x.rank))] if axis + 1 < x.rank else []
    flat = _merged(indices, [*lead, list(range(batch, indices.rank))])
    table = _merged(x, [*before, [axis], *after])
    return [like(op, table, flat, axis=len(before), batch_dims=len(lead))]


def _reduction(op: Operator, limit: int) -> list[Array]:
    x, gone = op.inputs[0], reduced_axes(*op.inputs)
    groups = _runs([None if size == 1 else axis in gone for axis, size in enumerate(x.shape)])
    x, axes = _merged(x, groups), [i for i, group in enumerate(groups) if group[0] in gone]
    if x.rank <= limit:
        return [like(op, x, axes) if axes else x]
    shape = list(x.shape)
    for axis in reversed(axes):
        size = shape.pop(axis)
        blocks = dims.product(shape[:axis]), size, dims.product(shape[axis:])
        x = like(op, b.reshape(x, blocks), [1])
    return [x]


def _transpose(op: Operator, limit: int) -> list[Array]:
    x = op.inputs[0]
    order = [axis for axis in known(op.inputs[1], "the order") if x.shape[axis] != 1]
    # Neighbours that move by the same distance stay neighbours.
    distances = {axis: order.index(axis) - place for place, axis in enumerate(sorted(order))}
    groups = _runs([distances.get(axis) for axis in range(x.rank)])
    x = _merged(x, groups)
    wanted = sorted(range(x.rank), key=lambda i: order.index(groups[i][0]))
    if x.rank <= limit:
        return [b.transpose(x, wanted)]
    sizes, current = x.shape, list(range(x.rank))
    for place, axis in enumerate(wanted):
        if (at := current.index(axis)) != place:
            blocks = [current[:place], current[place:at], [axis], current[at + 1 :]]
            x = b.transpose(b.reshape(x, _sizes(sizes, blocks)), (0, 2, 1, 3))
            current.insert(place, current.pop(at))
    return [x]


def _by_axis(op: Operator, limit: int) -> list[Array]:
    x, result = op.inputs[0], op.output
    x = b.with_rank(x, result.rank)
    steps = known(op.inputs[3], "the steps") if op.spec is ops.STRIDED_SLICE else [1] * x.rank
    changed = [i for i in range(x.rank) if x.shape[i] != result.shape[i] or steps[i] != 1]
    shape = x.shape
    fits_at_once = len(_around(x.rank, changed)) <= limit
    for axes in [changed] if fits_at_once else [[axis] for axis in changed]:
        groups = _around(len(shape), axes)
        x = b.reshape(x, _sizes(shape, groups))
        shape = tuple(result.shape[i] if i in axes else size for i, size in enumerate(shape))
        if op.spec is ops.BROADCAST_TO:
            x = like(op, x, np.array(_sizes(shape, groups), object))
        else:
            x = _on_axes(op, x, [group[0] if group[0] in axes else None for group in groups])
    return [x]


def _on_axes(op: Operator, x: Array, axes: Sequence[int | None]) -> Array:
    """The op on `x`, whose axes are these of its own, or None where nothing is to happen."""
    idle = IDLE_ROWS[op.spec]
    tables = []
    for idle_row, table in zip(idle, op.inputs[1:], strict=False):
        rows = np.asarray(table.value).tolist()
        tables.append(np.array([idle_row if axis is None else rows[axis] for axis in axes], object))
    masks = {
        name: sum((1 if axis is None else bits >> axis & 1) << i for i, axis in enumerate(axes))
        for name, bits in op.options.items()
        if name.endswith("_mask")
    }
    return like(op, x, *tables, *op.inputs[1 + len(idle) :], **masks)


MERGERS: dict[OpSpec, Merger] = {
    **dict.fromkeys([*ELEMENTWISE, ops.BATCH_MATMUL], _broadcasting),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys((*IDLE_ROWS, ops.BROADCAST_TO), _by_axis),
    **dict.fromkeys(ALONG_AXIS, _along_one_axis),
    **dict.fromkeys(BY_ROWS, _by_rows),
    ops.GATHER: _gather,
    ops.TRANSPOSE: _transpose,
}
