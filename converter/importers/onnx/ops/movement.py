"""Ops that reshape, reorder, join, split, repeat or pad."""

from collections.abc import Sequence

from converter.importers.common.lowering import choice, sizes_in
from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import dims, limits, ops
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.dims import Dim
from schemas.graph import Array, constant
from schemas.ops.traits import agree, normal_axis

lowers("Expand")(lambda x, shape: b.broadcast_to(x, b.as_sizes(shape)))
lowers("Tile", since=6)(lambda x, repeats: b.tile(x, b.as_sizes(repeats)))


@lowers("Reshape")
def reshape(x: Array, shape: Array | Sequence[Dim], *, allowzero: int = 0) -> Array:
    shape = b.target_sizes(x, shape, not allowzero) if isinstance(shape, Array) else shape
    if not allowzero:
        if 0 in shape[x.rank :]:
            raise InvalidOperands(f"{shape} copies a size that the input lacks")
        shape = [x.shape[axis] if dim == 0 else dim for axis, dim in enumerate(shape)]
    return b.reshape(x, shape)


@lowers("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == x.rank else normal_axis(axis, x.rank)
    return b.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@lowers("Squeeze")
def squeeze(x: Array, axes: Sequence[int] = ()) -> Array:
    return b.squeeze_listed(x, axes)


@lowers("Unsqueeze")
def unsqueeze(x: Array, axes: Sequence[int]) -> Array:
    return b.expand_dims(x, *axes)


@lowers("Transpose")
def transpose(x: Array, *, perm: Sequence[int] = ()) -> Array:
    return b.transpose(x, perm or reversed(range(x.rank)))


@lowers("Concat", since=4)
def concat(*parts: Array, axis: int) -> Array:
    return b.concat(parts, axis)


@lowers("Split")
def split(
    x: Array,
    split: Array | Sequence[Dim] = (),
    *,
    axis: int = 0,
    num_outputs: int = 0,
    declared_outputs: int,
) -> list[Array]:
    size, count = x.shape[normal_axis(axis, x.rank)], declared_outputs
    split = sizes_in(split)
    if not split and num_outputs:
        part = dims.ceil_div(size, num_outputs)
        split = [part] * (limits.parts(num_outputs) - 1) + [size - part * (num_outputs - 1)]
    split = split or [size // count] * count
    agree(len(split), count, "the numbers of parts and of outputs")
    return b.split(x, split, axis)


@lowers("Pad", since=2)
def pad(
    x: Array,
    pads: Array | Sequence[Dim],
    value: Array | float = 0,
    axes: Sequence[int] | None = None,
    *,
    mode: str = "constant",
) -> Array:
    axes = range(x.rank) if axes is None else axes
    pads = sizes_in(pads, signed=True)
    agree(len(pads), 2 * len(axes), "the number of pads and twice that of the axes")
    given = {normal_axis(a, x.rank): (pads[i], pads[i + len(axes)]) for i, a in enumerate(axes)}
    amounts = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if choice("mode", mode, "constant", "reflect", "edge", "wrap") == "constant":
        is_empty = isinstance(value, Array) and 0 in value.shape
        return b.pad_or_crop(x, amounts, 0 if is_empty else value)
    return b.pad_from_data(x, amounts, mode)


@lowers("DepthToSpace", "SpaceToDepth")
def move_blocks(x: Array, *, blocksize: int, mode: str = "DCR", op_type: str) -> Array:
    agree(x.rank, 4, "the rank and 4")
    (n, c, h, w), side = x.shape, blocksize
    if op_type == "DepthToSpace":
        spec, order = ops.DEPTH_TO_SPACE, (0, 1, 4, 2, 5, 3)
        blocks = b.reshape(x, (n, c // side**2, side, side, h, w))
        shape = (n, c // side**2, h * side, w * side)
    else:
        spec, order = ops.SPACE_TO_DEPTH, (0, 1, 3, 5, 2, 4)
        blocks = b.reshape(x, (n, c, h // side, side, w // side, side))
        shape = (n, c * side**2, h // side, w // side)
    if choice("mode", mode, "DCR", "CRD") == "DCR":
        return b.along_last_axis(lambda v: spec(v, block_size=side), x, 1)
    return b.reshape(b.transpose(blocks, order), shape)


@lowers("Dropout", since=7)
def dropout(
    x: Array, ratio: Array | float = 0.5, training_mode: bool = False, *, seed: int = 0, opset: int
) -> list[Array]:
    if training_mode:
        raise UnsupportedNode("training mode is not supported")
    # Before opset 12, the mask is undefined outside training.
    return [x, b.broadcast_to(constant(True), x.shape)] if opset >= 12 else [x]
