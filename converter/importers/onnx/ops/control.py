"""If, Loop and Scan."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from converter.importers.common.obstacles import Failed, obstacles
from converter.importers.onnx.registry import lowers
from converter.importers.onnx.values import Absent, Listed, Subgraph, Value
from schemas import builder as b
from schemas import dims, ops
from schemas.builder import TensorList
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.graph import INT32, INT64, Array, constant, upstream
from schemas.ops.traits import agree, normal_axis

MOST_LISTED_STEPS = 128  # a longer loop keeps its sequences in one array


@lowers("If")
def if_(
    condition: Array, *, then_branch: Subgraph, else_branch: Subgraph, warn: Callable[[str], None]
) -> list[Value]:
    branches = {True: then_branch, False: else_branch}
    if condition.data is not None:
        return branches[bool(condition.data.item())]()
    built: dict[bool, list[Value]] = {}
    failures: list[Failed] = []

    def build(side: bool) -> list[Array]:
        try:
            built[side] = branches[side]()
        except Failed as failed:
            failures.append(failed)
        if not side and failures:  # only now, so that both branches have been looked at
            # A branch that is invalid may be one that these shapes never take.
            raise obstacles(each for each in failures if not each.fault) or failures[0]
        return list(map(_packed, built.get(side, ())))

    try:
        results = b.branch(condition, partial(build, True), partial(build, False))
        return _unpacked(results, built[True])
    except Failed as failed:
        if not (built and (fault := failed.fault)):
            raise
        (side,) = built
        reason = f"the other does not fit these shapes ({fault.where}: {fault.message})"
    except UnsupportedNode:
        if len(built) < 2 or not _asks_whether_a_size_is_one(condition):
            raise
        side, reason = True, "which expects an open size to be 1, as the other gives another rank"
    warn(
        f"only the {'then' if side else 'else'} branch is converted, {reason}. "
        "The file fails on inputs that take the other."
    )
    holds = condition if side else ops.LOGICAL_NOT(condition)
    return _unpacked([_guarded(_packed(y), holds) for y in built[side]], built[side])


def _asks_whether_a_size_is_one(condition: Array) -> bool:
    """As torch does before it squeezes."""
    tests = [op for op in upstream([condition]) if op.spec is not ops.RESHAPE]
    if [op.spec for op in tests] != [ops.EQUAL]:
        return False
    operands = tests[0].inputs
    is_one = any(x.data is not None and (x.data == 1).all() for x in operands)
    return is_one and any(x.sizes is not None for x in operands)


def _guarded(x: Array, holds: Array) -> Array:
    """TFLite has no assertion, but GATHER fails on an index that is out of range."""
    index = b.cast(ops.LOGICAL_NOT(b.reshape(holds, [1])), INT32)
    return b.reshape(ops.GATHER(b.reshape(x, (1, dims.product(x.shape))), index, axis=0), x.shape)


@lowers("Loop")
def loop(*inputs: Value | None, body: Subgraph) -> list[Value]:
    limit, condition = (x and b.reshape(_tensor(x), ()) for x in (*inputs, None)[:2])
    state, goes_on = list(filter(None, inputs[2:])), condition or constant(True)
    carried = len(state)

    def step(index: Array, values: Sequence[Value]) -> tuple[Array, list[Value], list[Array]]:
        flag, *results = body(b.cast(index, INT64), constant(True), *values)
        return b.reshape(_tensor(flag), ()), results[:carried], [*map(_tensor, results[carried:])]

    count = None
    never_breaks = _never_breaks(body, carried)
    if limit and limit.value is not None and _is_true(goes_on) and never_breaks:
        count = dims.maximum(limit.value.item(), 0)
    if count is not None and all(isinstance(x, Array) for x in state):

        def counted(index: Array, arrays: list[Array]) -> tuple[list[Array], list[Array]]:
            _, after, rows = step(index, arrays)
            return list(map(_tensor, after)), rows

        final, stacks = b.scan(counted, list(map(_tensor, state)), count)
        return [*final, *stacks]
    if isinstance(count, int) and 0 < count <= MOST_LISTED_STEPS:
        history = []
        for index in range(count):
            _, state, rows = step(constant(index, INT64), state)
            history.append(rows)
        return [*state, *map(b.stack, zip(*history, strict=True))]

    start = next(dims.serials)
    _, after, samples = step(constant(0, INT64), state)
    state = [_fillable(x, y, start) for x, y in zip(state, after, strict=True)]
    models = [*state, *(_empty(row, start) for row in samples)]

    def test(arrays: list[Array]) -> Array:
        index, flag = arrays[:2]
        return ops.LOGICAL_AND(ops.LESS(index, limit), flag) if limit else flag

    def advance(arrays: list[Array]) -> list[Array]:
        index, values = arrays[0], _unpacked(arrays[2:], models)
        flag, after, rows = step(index, values[:carried])
        for stack, row, sample in zip(arrays[2 + carried :], rows, samples, strict=True):
            after.append(_listed(stack).appended(b.reshape(row, sample.shape)))
        return [ops.ADD(index, 1), flag, *map(_packed, after)]

    arrays = b.while_loop(test, advance, [constant(0, INT64), goes_on, *map(_packed, models)])[2:]
    return [*_unpacked(arrays[:carried], state), *(_listed(y).stacked() for y in arrays[carried:])]


@lowers("Scan", since=9)
def scan(
    *inputs: Array,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Array]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise InvalidOperands(f"it has no {num_scan_inputs} inputs to scan")
    carried = len(inputs) - num_scan_inputs
    scanned = [
        _directed(b.move_axis(x, _entry(scan_input_axes, i), 0), _entry(scan_input_directions, i))
        for i, x in enumerate(inputs[carried:])
    ]
    count = reduce(partial(agree, what="the scanned lengths"), (x.shape[0] for x in scanned))

    def step(index: Array, state: list[Array]) -> tuple[list[Array], list[Array]]:
        results = list(map(_tensor, body(*state, *(b.row(x, index) for x in scanned))))
        return results[:carried], results[carried:]

    final, stacks = b.scan(step, inputs[:carried], count)
    return final + [
        b.move_axis(_directed(y, _entry(scan_output_directions, i)), 0, _entry(scan_output_axes, i))
        for i, y in enumerate(stacks)
    ]


@lowers("Scan", since=8)
def batched_scan(
    *inputs: Array | None, body: Subgraph, num_scan_inputs: int, directions: Sequence[int] = ()
) -> list[Array]:
    if inputs[0]:
        raise UnsupportedNode("'sequence_lens' is not supported")
    batched = list(filter(None, inputs))

    def item(index: Array, _: list[Array]) -> tuple[list[Array], list[Array]]:
        rows = (b.row(x, index) for x in batched)
        return [], scan(
            *rows, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return b.scan(item, [], batched[0].shape[normal_axis(0, batched[0].rank)])[1]


def _entry(values: Sequence[int], index: int) -> int:
    return values[index] if index < len(values) else 0


def _directed(x: Array, backwards: int) -> Array:
    return ops.REVERSE_V2(x, [0]) if backwards else x


def _is_true(x: Value | None) -> bool:
    return isinstance(x, Array) and x.data is not None and bool(x.data.all())


def _never_breaks(body: Subgraph, carried: int) -> bool:
    try:
        return _is_true(body(None, constant(True), *[None] * carried, count=1)[0])
    except Failed:  # the flag depends on the step or on the state
        return False


def _tensor(x: Value) -> Array:
    if not isinstance(x, Array):
        raise InvalidOperands("a sequence or an optional stands where a tensor is due")
    return x


def _empty(like: Array, start: int) -> TensorList:
    return TensorList(like.dtype, spare=1).shaped(like.shape, start)


def _fillable(before: Value, after: Value, start: int) -> Value:
    """An empty sequence gets the shape of what a trial step, begun at `start`, put into it."""
    if before == Listed() and isinstance(after, Listed) and after.items:
        return _empty(after.items[0], start)
    return before


def _packed(x: Value) -> Array:
    """As it passes through IF or WHILE."""
    if isinstance(x, Absent):
        raise UnsupportedNode("whether an optional has an element is known only at run time")
    if isinstance(x, Listed):
        return TensorList.with_spare(x.stacked()).array
    return x.array if isinstance(x, TensorList) else x


def _unpacked(arrays: Sequence[Array], models: Sequence[Value]) -> list[Value]:
    return [x if isinstance(m, Array) else _listed(x) for x, m in zip(arrays, models, strict=True)]


def _listed(rows: Array) -> TensorList:
    return TensorList(rows.dtype, rows, spare=1)
