"""Ops that reshape, reorder, join, split, repeat or pad."""

from collections.abc import Sequence

from converter.importers.common.lowering import choice, conformed
from converter.importers.tensorflow.ops.windows import channels_last
from converter.importers.tensorflow.registry import lowers
from schemas import builder as b
from schemas import limits, ops
from schemas.dims import Dim
from schemas.graph import Array
from schemas.ops.traits import agree, normal_axis

Amounts = Sequence[Sequence[Dim]]


@lowers("Reshape")
def reshape(x: Array, shape: Array) -> Array:
    if shape.value is None:
        return ops.RESHAPE(x, shape)
    return b.reshape(x, shape.value.reshape(-1).tolist())


@lowers("Squeeze")
def squeeze(x: Array, *, squeeze_dims: Sequence[int] = ()) -> Array:
    return b.squeeze(x, *squeeze_dims) if squeeze_dims else b.squeeze_all(x)


@lowers("ExpandDims")
def expand_dims(x: Array, axis: int) -> Array:
    return b.expand_dims(x, axis)


@lowers("Transpose")
def transpose(x: Array, perm: Sequence[int]) -> Array:
    return b.transpose(x, perm)


@lowers("Concat", "ConcatV2")
def concat(*inputs: Array, op_type: str) -> Array:
    parts = list(inputs)
    axis = parts.pop(0 if op_type == "Concat" else -1)
    return b.concat(parts, conformed(axis, int, "axis"))


@lowers("Pack")
def pack(*parts: Array, axis: int = 0) -> Array:
    return b.stack(parts, axis)


@lowers("Unpack")
def unpack(x: Array, *, num: int, axis: int = 0) -> list[Array]:
    return b.unstack(x, num, axis)


@lowers("Split")
def split(axis: int, x: Array, *, num_split: int) -> list[Array]:
    axis = normal_axis(axis, x.rank)
    return b.split(x, [x.shape[axis] // num_split] * limits.parts(num_split), axis)


@lowers("SplitV")
def split_by_sizes(x: Array, sizes: Sequence[Dim], axis: int, *, num_split: int) -> list[Array]:
    axis = normal_axis(axis, x.rank)
    agree(len(sizes), num_split, "the numbers of sizes and of outputs")
    rest = x.shape[axis] - sum(size for size in sizes if size != -1)
    return b.split(x, [rest if size == -1 else size for size in sizes], axis)


@lowers("Tile")
def tile(x: Array, repeats: Array) -> Array:
    return ops.TILE(x, repeats) if repeats.value is None else b.tile(x, repeats.value.tolist())


@lowers("ReverseV2")
def reverse(x: Array, axes: Sequence[int]) -> Array:
    for axis in axes:  # the kernel takes several only if they are adjacent
        x = ops.REVERSE_V2(x, [normal_axis(axis, x.rank)])
    return x


@lowers("Roll")
def roll(x: Array, shifts: Sequence[Dim], axes: Sequence[int]) -> Array:
    agree(len(shifts), len(axes), "the numbers of shifts and of axes")
    for shift, axis in zip(shifts, axes, strict=True):
        size = x.shape[normal_axis(axis, x.rank)]
        if size != 0 and (moved := shift % size) != 0:
            x = b.concat(b.split(x, [size - moved, moved], axis)[::-1], axis)
    return x


@lowers("Pad", "PadV2")
def pad(x: Array, amounts: Array, value: Array | int = 0) -> Array:
    agree(amounts.shape[0], x.rank, "the number of paddings and the rank")
    if amounts.value is None:
        return ops.PADV2(x, amounts, value)
    return b.pad(x, amounts.value.tolist(), value)


@lowers("MirrorPad")
def mirror_pad(x: Array, amounts: Array, *, mode: str) -> Array:
    return ops.MIRROR_PAD(x, amounts, mode=choice("mode", mode, "REFLECT", "SYMMETRIC"))


@lowers("DepthToSpace", "SpaceToDepth")
def move_blocks(x: Array, *, block_size: int, data_format: str = "NHWC", op_type: str) -> Array:
    agree(x.rank, 4, "the rank and 4")
    spec = ops.DEPTH_TO_SPACE if op_type == "DepthToSpace" else ops.SPACE_TO_DEPTH
    return channels_last(lambda v: spec(v, block_size=block_size), x, data_format)


@lowers("SpaceToBatchND")
def space_to_batch(x: Array, block: Sequence[int], paddings: Amounts) -> Array:
    return b.space_to_batch(x, block, [(low, high) for low, high in paddings])


@lowers("BatchToSpaceND")
def batch_to_space(x: Array, block: Sequence[int], crops: Amounts) -> Array:
    return b.batch_to_space(x, block, [(low, high) for low, high in crops])
