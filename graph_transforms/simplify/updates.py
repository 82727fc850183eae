"""An unrolled loop writes its results row by row. That becomes one concatenation."""

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import Array, Operator

RULES = Rules()


@RULES.on(ops.DYNAMIC_UPDATE_SLICE)
def join_written_rows(op: Operator) -> Array | None:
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
