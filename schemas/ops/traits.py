"""Shape rules and axis maps that rows of the op table share."""

from itertools import zip_longest
from typing import Any

from schemas import dims, limits
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.dims import Dim, Shape
from schemas.graph import Array, Operator
from schemas.traits import AxisMap


def same_shape(x: Array, *_: Array, **__: Any) -> Shape:
    return x.shape


def broadcast(*operands: Array, **_: Any) -> Shape:
    return broadcast_shapes(*(array.shape for array in operands))


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Dim] = []
    for column in zip_longest(*map(reversed, shapes), fillvalue=1):
        fixed = {dim for dim in column if isinstance(dim, int) and dim != 1}
        if len(fixed) > 1:
            raise InvalidOperands(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        size: Dim = 1
        for dim in fixed or [dim for dim in column if dim != 1]:
            size = dim if size == 1 else dims.maximum(size, dim)
        result.append(size)
    return tuple(reversed(result))


def agree(a: Dim, b: Dim, what: str) -> Dim:
    """Two dimensions that must be equal; the better known of them."""
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise InvalidOperands(f"{what} differ: {a} and {b}")
    return b if isinstance(b, int) else a


def known(parameter: Array, what: str) -> Any:
    """A parameter that has to be a constant, as Python numbers."""
    if parameter.data is None:
        raise UnsupportedNode(f"{what} must be constant")
    return parameter.data.tolist()


def entries(vector: Array) -> list[Any]:
    """The Dims in a vector, with None for each that only the data can tell."""
    if vector.value is not None:
        return list(vector.value.reshape(-1).tolist())
    found: list[Any] = []
    pending = [vector]
    while pending:
        op = (part := pending.pop()).producer
        if not isinstance(count := dims.product(part.shape), int):
            raise UnsupportedNode("the rank of the result is known only at run time")
        limits.parts(count)
        if part.value is not None:
            found += entries(part)
        elif op and op.spec.name in ("CAST", "CONCATENATION") and op.inputs[0].dtype.kind == "i":
            pending += reversed(op.inputs)
        else:
            found += [None] * count
    return found


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidOperands(f"axis {axis} is outside rank {rank}")
    return axis % rank


def with_dim(shape: Shape, axis: int, size: Any) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def aligned(op: Operator) -> AxisMap:
    """Axis i of every tensor is the same axis, counted from the last as in broadcasting."""
    rank = op.output.rank
    ids = [tuple(range(rank - array.rank, rank)) for array in op.inputs]
    is_tensor = [op.spec.operand(i).role in ("data", "selector") for i in range(len(ids))]
    operands = [axes if tensor else None for axes, tensor in zip(ids, is_tensor, strict=True)]
    return AxisMap(rank, operands, [tuple(range(rank))] * len(op.outputs))


def along_last(op: Operator) -> AxisMap:
    return aligned(op)._replace(last_stays=True)
